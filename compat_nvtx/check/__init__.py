"""``compat-nvtx doctor --check`` runs a tiny model on each backend, and checks that its ranges appear."""
