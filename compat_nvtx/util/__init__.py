"""Provide helpers for files, signals, processes and tables that do not depend on torch or on ranges."""
