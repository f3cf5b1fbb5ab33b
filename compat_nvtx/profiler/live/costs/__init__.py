"""Costs by range: kernels, source lines, FLOPs, bytes and memory. It is imported only when asked for."""
