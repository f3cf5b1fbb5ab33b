"""Send ranges to Nsight or another NVTX tool."""
