"""The patch registry, and what the layers above need of torch's private flags and bindings."""
