"""The ranges that are open, and where they go: NVTX, torch.profiler, clocks and totals."""
