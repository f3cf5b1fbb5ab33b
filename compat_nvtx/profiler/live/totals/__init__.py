"""Accumulate the timing totals of a session's calls."""
