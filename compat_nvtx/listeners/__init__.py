"""Deliver range events to listeners, such as NVTX and torch.profiler. ``everyone.py`` registers them."""
