"""From a problem to MLIR, candidates, specs and compiled modules.

`dispatches`, `reading` and `traces` load IREE's bindings, so nothing is imported here.
"""
