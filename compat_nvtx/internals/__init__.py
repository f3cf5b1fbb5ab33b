"""Provide the patch registry, and wrap the private torch flags and bindings that the package needs."""
