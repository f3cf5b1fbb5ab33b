"""Observe torch's compilers on behalf of the audit and the profiler."""
