"""The most FLOPs and bytes that the hardware can do in a second."""

import dataclasses
import math
from collections.abc import Iterable, Mapping

import torch

from ...internals import data_sheets
from ..cost_records import BYTES, Costs, Peak


def of_the_gpu(dtypes: Iterable[str]) -> tuple[Peak, ...]:
    name = torch.cuda.get_device_name()
    found, source = data_sheets.peaks_of(name), f"from torch's data sheet of the {name}"
    return tuple(Peak(kind, found[kind], source) for kind in sorted({BYTES, "float32", *dtypes} & set(found)))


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
