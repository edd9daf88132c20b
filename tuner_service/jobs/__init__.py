"""Submitting, queueing and running jobs, and answering from their results.

Only `execution`, and `local` and `worker` which use it, load the compiler.
"""
