"""Time on a CUDA device, and the listener that notes the ranges inside a CUDA graph."""
