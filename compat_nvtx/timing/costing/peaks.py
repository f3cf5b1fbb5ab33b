"""The most FLOPs and bytes that the hardware can do in a second."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Mapping, Sequence

import torch

from ...internals import data_sheets
from ..cost_records import Costs, Peak

BYTES = "bytes"
_SECONDS, _COPIED_BYTES = 0.1, 64 << 20


def dtype_of(dtypes: Sequence[str]) -> str:
    """The dtype that a kernel with these tensors multiplies in."""
    return next((each for each in dtypes if "float" in each), next(iter(dtypes), "float32"))


def update(known: dict[str, Peak], device: str, achieved: Mapping[str, float]) -> None:
    """``achieved`` has the FLOP/s of the quickest matmul in each dtype. A CPU may have been slow for us."""
    kinds = {BYTES, "float32", *achieved}
    if device == "cuda":
        name = torch.cuda.get_device_name()
        found, source = data_sheets.peaks_of(name), f"from torch's data sheet of the {name}"
        known.update({kind: Peak(kind, found[kind], source) for kind in sorted(kinds & set(found))})
    elif device == "cpu":
        threads = torch.get_num_threads()
        source = f"measured on this CPU with {threads} thread{'s' * (threads > 1)}"
        for kind in sorted(kinds):
            with contextlib.suppress(RuntimeError):  # the CPU cannot multiply in it, or memory is short
                peak = known[kind].per_second if kind in known else _measured(kind)
                best = achieved.get(kind, 0)
                known[kind] = Peak(kind, best if peak < best < 2 * peak else peak, source)


def _measured(kind: str) -> float:
    return _bandwidth() if kind == BYTES else _speed(getattr(torch, kind))


def _quickest(work: Callable[[], object], seconds: float) -> float:
    times, deadline = list[float](), time.perf_counter() + seconds
    while len(times) < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def _bandwidth() -> float:
    source, target = torch.ones(2, _COPIED_BYTES // 4, dtype=torch.float32, device="cpu")
    return 2 * _COPIED_BYTES / _quickest(lambda: torch.neg(source, out=target), _SECONDS)


def _speed(dtype: torch.dtype) -> float:
    """The matrices grow until a product takes a while, since some dtypes are a thousand times slower."""

    def seconds(size: int, patience: float) -> float:
        left, right, product = torch.ones(3, size, size, dtype=dtype, device="cpu")
        return _quickest(lambda: torch.mm(left, right, out=product), patience)

    size = next((size for size in (128, 256, 512, 1024) if seconds(size, 0) > _SECONDS / 40), 2048)
    return float(2 * size**3 / seconds(size, _SECONDS))


def checked(given: Mapping[str, float]) -> dict[str, float]:
    for kind, value in given.items():
        dtype = getattr(torch, kind, None) if isinstance(kind, str) else None
        if kind != BYTES and not (isinstance(dtype, torch.dtype) and str(dtype) == f"torch.{kind}"):
            raise ValueError(f"a peak is for 'bytes' or a dtype's name, such as 'bfloat16', not {kind!r}")
        if type(value) not in (int, float) or not 1 <= value < math.inf:
            raise ValueError(f"the peak for {kind} must be a number of at least 1 a second, not {value!r}")
    return dict(given)


def with_given(costs: Costs, given: Mapping[str, float]) -> Costs:
    own = (Peak(kind, float(value), "as given") for kind, value in given.items())
    return dataclasses.replace(costs, peaks=(*(each for each in costs.peaks if each.kind not in given), *own))
