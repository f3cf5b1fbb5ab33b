"""The listener that sends ranges to Nsight, or to another NVTX tool."""
