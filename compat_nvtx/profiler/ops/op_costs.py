"""Decide which torch ops are kernels, and compute their FLOPs and bytes from their argument shapes."""

import functools
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..record.costs import Route
from . import op_flops, schemas
from .op_events import Argument, Arguments
from .schemas import Parameter, Schema

_COMPARES = re.compile(r"aten::(eq|ne|[lg][te]|logical_\w+|is\w+)$")
_MADE_OF_OPS = re.compile(
    r"aten::(_transformer_encoder_layer_fwd|_native_multi_head_attention|_trilinear|_euclidean_dist)$"
    r"|inductor::_mm_plus_mm$"
)
"""These ops have kernels of their own, but call other ops for their matmuls."""
_MOVES_NOTHING = re.compile(
    r"::(_?(new_)?empty|_unsafe_view|unsafe_split|resize_|set_$|record_stream|wait_tensor|_reinterpret_tensor"
    r"|_alloc_from_pool|_assert_tensor_metadata|sym_|is_|_has_|_fused_sdp_choice|_use_cudnn|_efficientzerotensor"
    r"|_nested_tensor_(size|strides|storage)|(as_strided|t|transpose|squeeze|unsqueeze|detach)_$)"
)
_IGNORES_ITS_FIRST = re.compile(
    r"::(new_.*|.*_like|(_foreach_)?(copy|fill|zero)_|(normal|uniform|bernoulli|random)_)$"
)
_GATHERS = re.compile(r"::(embedding|index|index_select|gather|take|(select|slice|diagonal|narrow)_copy)$")
_SCATTERS = re.compile(r"::(index_copy|index_add|scatter|scatter_add|scatter_reduce|put)_$")
_DEPENDS_ON_INDICES = re.compile(r"::_?index_(put|put_impl|fill)_$")
"""The bytes of these ops are unknown, since the profiler omits their indices or the indexed dimension."""


class Work(NamedTuple):
    """This describes one kernel launch or eager op. A field is None if it is unknown."""

    name: str
    ops: tuple[str, ...] = ()
    shapes: tuple[tuple[int, ...], ...] = ()
    dtypes: tuple[str, ...] = ()
    device: str | None = None
    flops: int | None = None
    bytes_moved: int | None = None
    is_compiled: bool = False
    is_tf32: bool = False
    route: Route | None = None
    recomputed: float = 0
    device_index: int | None = None


def is_an_op(name: str) -> bool:
    return bool(schemas.overloads_of(name))


@functools.lru_cache(4096)
def _schema(name: str, tensors: tuple[bool, ...] | None, device: str) -> Schema | None:
    """Return the overload that matches which arguments are tensors, or None if it only calls other ops."""

    def fits(schema: Schema) -> bool:
        return (
            tensors is not None
            and len(schema.parameters) == len(tensors)
            and all(
                "Tensor" in each.type if is_tensor else each.type != "Tensor" or name.endswith("backward")
                for each, is_tensor in zip(schema.parameters, tensors, strict=True)
            )
        )

    def has_a_kernel(schema: Schema) -> bool:
        return not schema.is_composite or device in schema.own_kernels

    known = schemas.overloads_of(name)
    if tensors is not None:
        fitting = list(filter(fits, known)) or [
            each for each in known if len(each.parameters) == len(tensors)
        ]
        if fitting:
            return next(filter(has_a_kernel, fitting), None)
    # Shapes were not recorded, or another release of torch had other arguments.
    usual = next((each for each in known if not any(one.is_out for one in each.parameters)), None)
    return usual if usual is not None and has_a_kernel(usual) else None


def tensors_in(argument: Argument | tuple[Argument, ...] | None) -> Sequence[Argument]:
    return [argument] if isinstance(argument, Argument) else argument or ()


def device_of(arguments: Arguments) -> str:
    return next((each.device for one in arguments for each in tensors_in(one) if each.device != "cpu"), "cpu")


def kernel_schema(name: str, arguments: Arguments | None) -> Schema | None:
    """Return the op's schema, or None if it is a composite of other ops, such as ``linear``."""
    if _MADE_OF_OPS.match(name):
        return None
    if arguments is None:
        return _schema(name, None, "cpu")
    return _schema(name, tuple(each is not None for each in arguments), device_of(arguments))


def call_of(name: str, values: Sequence[object]) -> op_flops.Call:
    """Return a graph node's arguments by name."""
    for schema in schemas.torchs_schemas(name) if is_an_op(name) else ():
        if len(schema.arguments) >= len(values):
            call = {each.name: each.default_value for each in schema.arguments}
            return call | dict(zip(call, values, strict=False))
    return {}


@functools.lru_cache(4096)
def moves_nothing(schema: Schema) -> bool:
    """Return whether the op reads and writes no tensor data, like a view or ``empty``."""
    is_a_view = any(each.alias == "view" for each in schema.parameters)
    is_torchs = schema.name.partition("::")[0] in schemas.TORCHS_OWN
    return is_torchs and bool(is_a_view or _MOVES_NOTHING.search(schema.name))


@functools.lru_cache(4096)
def must_allocate(schema: Schema) -> bool:
    """Return whether this is an ATen op that returns a new tensor."""
    is_written = any(map(_is_written, schema.parameters))
    return schema.returns_a_new_tensor and schema.name.startswith("aten::") and not is_written


def work_of(
    schema: Schema, arguments: Arguments | None, scalars: Sequence[object], made: int | None, device: str
) -> Work:
    """Return an op's work. ``made`` is its output size in bytes, and ``scalars`` its non-tensor arguments."""
    name, parameters = schema.name, schema.parameters
    work = Work(name, (name,), device=device, recomputed=op_flops.recomputed_share(name))
    if arguments is None or len(arguments) > len(parameters):
        return work._replace(flops=0 if op_flops.has_no_flops(name) else None)
    call: dict[str, Any] = dict.fromkeys(each.name for each in parameters)
    call.update(zip(list(call), scalars, strict=False))
    call.update((key, each) for key, each in zip(list(call), arguments, strict=False) if each is not None)
    given = [(index, each) for index, one in enumerate(arguments) for each in tensors_in(one)]
    tensors = [(index, each) for index, each in given if not (index and _is_a_number(each))]
    shown = [each for index, each in tensors if not parameters[index].is_out]
    if made is None:
        made = _size_of_result(schema, call)
    is_whole = made is not None and () not in _lists_that_matter(name, arguments)
    return work._replace(
        shapes=tuple(each.shape for each in shown),
        dtypes=tuple(each.dtype or "?" for each in shown),
        flops=op_flops.flops_of(name, call),
        bytes_moved=_bytes_moved(schema, tensors, made or 0, device) if is_whole else None,
    )


def _is_a_number(tensor: Argument) -> bool:
    """Return whether this looks like a Python number, which reaches an op as a 0-dim tensor."""
    return not tensor.shape and tensor.device == "cpu" and tensor.dtype in ("float64", "int64")


def _lists_that_matter(name: str, arguments: Arguments) -> Arguments:
    """Return the arguments in which an empty list means that the trace omitted a long one.

    Only the later lists of a fused optimizer can really be empty.
    """
    return arguments[:1] if "_fused_" in name else arguments


def _size_of_result(schema: Schema, call: op_flops.Call) -> int | None:
    """Infer the output size in bytes for a trace without allocations, if it follows from the shapes."""
    if not must_allocate(schema):
        return 0
    tensors = [each for each in call.values() if isinstance(each, Argument) and not _is_a_number(each)]
    if schema.is_pointwise and tensors:
        shapes = itertools.zip_longest(*(reversed(each.shape) for each in tensors), fillvalue=1)
        itemsize = 1 if _COMPARES.match(schema.name) else max(each.itemsize() for each in tensors)
        return math.prod(map(max, shapes)) * itemsize
    elements = op_flops.elements_of_result(schema.name, call)
    return None if elements is None else elements * tensors[0].itemsize()


def _is_written(parameter: Parameter) -> bool:
    return parameter.alias == "written"


def _bytes_moved(schema: Schema, tensors: list[tuple[int, Argument]], made: int, device: str) -> int | None:
    """Estimate the bytes that an op reads and writes, or return None if they cannot be known."""
    name, parameters = schema.name, schema.parameters
    is_unreported = not made and device != "cpu" and must_allocate(schema)
    if (
        is_unreported
        or _DEPENDS_ON_INDICES.search(name)
        or not all(each.is_dense and each.dtype for _, each in tensors)
    ):
        return None
    changed = sum(each.size() for index, each in tensors if _is_written(parameters[index]))
    first = sum(each.size() for index, each in tensors if index == 0 and not parameters[0].is_out)
    others = sum(each.size() for index, each in tensors if index > 0 and not parameters[index].is_out)
    if _IGNORES_ITS_FIRST.search(name):
        first = 0
    elif _GATHERS.search(name):
        first = min(first, made + changed)
    elif name.startswith("aten::_embedding_bag") and "backward" not in name:
        # It reads one row for each index.
        (_, table), (_, indices), *_ = tensors
        first = min(first, indices.numel() * table.shape[-1] * table.itemsize())
    elif name.startswith("aten::nll_loss") and name.endswith("backward"):
        others = 0
    elif name.startswith("aten::nll_loss"):  # it reads one score for each target
        first = min(first, others)
    elif _SCATTERS.search(name):
        (_, target), (_, values) = tensors[0], tensors[-1]
        first, changed = 0, min(changed, values.numel() * target.itemsize())
    return first + others + changed + made
