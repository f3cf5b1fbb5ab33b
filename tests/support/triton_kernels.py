"""Triton reads a kernel's source and its module's globals, so it cannot be made inside a test."""

import triton
import triton.language as tl


@triton.jit
def double(source, target, SIZE: tl.constexpr):
    offsets = tl.arange(0, SIZE)
    tl.store(target + offsets, tl.load(source + offsets) * 2)
