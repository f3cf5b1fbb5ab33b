"""Watch the compilers, for the audit and the check."""
