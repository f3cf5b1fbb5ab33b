import gc

import pytest
import torch

from compat_nvtx.profiler.live.session import sessions
from support.simulated_gpu import control


def _device_in_use(*, freezes_clock):
    """Only the first device has memory, so only that one is timed."""
    torch.compiler.reset()
    gc.collect()
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.empty_cache()
    memory = torch.empty(1, device="cuda")
    control.reset(freezes_clock=freezes_clock)
    yield memory
    control.fail(0)
    sessions.current.reset()
    illegal_calls = control.counters().illegal_calls
    control.reset(freezes_clock=False)
    assert illegal_calls == 0


@pytest.fixture
def frozen_clock():
    yield from _device_in_use(freezes_clock=True)


@pytest.fixture
def running_clock():
    yield from _device_in_use(freezes_clock=False)
