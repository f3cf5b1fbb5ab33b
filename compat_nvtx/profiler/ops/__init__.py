"""Compute the costs of ranges from torch profiler events, recorded live or read from a trace file."""
