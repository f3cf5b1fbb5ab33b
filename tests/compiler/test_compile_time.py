"""Tuning a Triton kernel is compile time, though torch has no callback for it."""

import importlib
import time
import types

import pytest

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing
from support.versions import needs

pytestmark = [pytest.mark.modes("timed"), needs("torch>=2.9", "earlier releases have a callback")]


def test_the_tuning_of_a_kernel_is_compile_time():
    def benchmark(*_):
        time.sleep(0.05)
        raise LookupError("there is no device to go on with")

    autotuner = importlib.import_module("torch._inductor.runtime.triton_heuristics").CachingAutotuner
    with R("kernel"), pytest.raises(LookupError):
        autotuner.autotune_to_one_config(types.SimpleNamespace(benchmark_all_configs=benchmark))
    assert timing.report()[0].compile_ms >= 50
