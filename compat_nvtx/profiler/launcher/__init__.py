"""Implement ``compat-nvtx run``: start a command, profile its torch processes, and print one report."""
