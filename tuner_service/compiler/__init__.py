"""From a problem to MLIR, candidates, specs and compiled modules.

Only `dispatches` and the back ends' spaces load IREE's bindings, so nothing is imported here.
"""
