"""Helpers that know nothing of torch or of ranges: files, signals, processes and tables."""
