"""``compat-nvtx doctor --check``: run a tiny model in each way, and see which ways really carry ranges."""
