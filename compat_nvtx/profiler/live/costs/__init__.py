"""Measure each range's kernels, source lines, FLOPs, bytes and memory. This is imported only on demand."""
