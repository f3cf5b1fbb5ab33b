"""``compat-nvtx run``: start a command as it is, join each process that imports torch, and report once."""
