"""A simulated H100 with a clock and no arithmetic, which is preloaded under a real CUDA build of torch.

It stands in for CUDA's runtime and driver, cuBLAS, NCCL and CUPTI, each in a file of its own. All above
those is real: torch's allocator, autograd's threads, Kineto, Triton and ProcessGroupNCCL. It has no cuDNN.

``python tests/support/simulated_gpu ARGS`` is ``python ARGS`` on that device.
"""
