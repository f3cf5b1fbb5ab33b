"""Time ranges with CUDA events, and record the ranges inside captured CUDA graphs."""
