"""Which of torch's ops are kernels, and the FLOPs and bytes of each, from the shapes of its arguments."""

import functools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import flop_counter

from ..signals import ignoring

_C: Any = torch._C
_TORCHS_OWN = {"aten", "prims", "inductor", "c10d", "c10d_functional", "_c10d_functional", "_dtensor", "fsdp"}
_MULTIPLIES = re.compile(
    r"(mm|mv|dot)(_|$)|matmul|(?<!bi)(?<!upsample_tri)linear(?![123]d)|conv(?!ert)|attention|transformer|rnn|lstm|gru"
)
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
"""The profiler does not record the indices of these, or not their dimension."""


class Argument(NamedTuple):
    """A tensor, as the profiler has seen it."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: str
    is_dense: bool

    def size(self) -> int:
        """In bytes. A dimension that is broadcast holds one element."""
        pairs = zip(self.shape, self.strides, strict=True)
        return math.prod(size if stride else min(size, 1) for size, stride in pairs) * self.dtype.itemsize


Arguments = tuple[Argument | tuple[Argument, ...] | None, ...]
"""With None for what is no tensor."""


class Work(NamedTuple):
    """What one launch of a kernel, or one eager op, does. None stands for what is not known."""

    name: str
    ops: tuple[str, ...] = ()
    shapes: tuple[tuple[int, ...], ...] = ()
    dtypes: tuple[str, ...] = ()
    device: str | None = None
    flops: int | None = None
    bytes_moved: int | None = None
    is_compiled: bool = False


def total(parts: Iterable[int | None]) -> int | None:
    parts = list(parts)
    return None if None in parts else sum(filter(None, parts))


@functools.lru_cache(4096)
def is_an_op(name: str) -> bool:
    return bool(re.fullmatch(r"\w+::\w+", name, re.ASCII) and _C._jit_get_schemas_for_operator(name))


def _full_name(schema: Any) -> str:
    return ".".join(filter(None, (schema.name, schema.overload_name)))


@functools.lru_cache(4096)
def _schema(name: str, tensors: tuple[bool, ...], device: str) -> Any:
    """The overload that fits arguments of which these are tensors. None if that only calls other ops."""

    def fits(schema: Any) -> bool:
        types = [str(each.type) for each in schema.arguments]
        return len(types) == len(tensors) and all(
            "Tensor" in kind if is_tensor else kind != "Tensor" or name.endswith("backward")
            for kind, is_tensor in zip(types, tensors, strict=True)
        )

    def has_a_kernel(schema: Any) -> bool:
        has = functools.partial(_C._dispatch_has_kernel_for_dispatch_key, _full_name(schema))
        return not has("CompositeImplicitAutograd") or (device in ("cpu", "cuda") and has(device.upper()))

    known = [
        each for each in _C._jit_get_schemas_for_operator(name) if _C._dispatch_has_kernel(_full_name(each))
    ]
    fitting = list(filter(fits, known)) or [each for each in known if len(each.arguments) == len(tensors)]
    return next(filter(has_a_kernel, fitting), None)


def _each(argument: Argument | tuple[Argument, ...] | None) -> Sequence[Argument]:
    return [argument] if isinstance(argument, Argument) else argument or ()


def device_of(arguments: Arguments) -> str:
    return next((each.device for one in arguments for each in _each(one) if each.device != "cpu"), "cpu")


def kernel_schema(name: str, arguments: Arguments) -> Any:
    """The op's schema, unless it is made of other ops, as ``linear`` is."""
    return _schema(name, tuple(each is not None for each in arguments), device_of(arguments))


def moves_nothing(schema: Any) -> bool:
    is_a_view = any(each.alias_info and not each.alias_info.is_write for each in schema.arguments)
    return schema.name.partition("::")[0] in _TORCHS_OWN and bool(
        is_a_view or _MOVES_NOTHING.search(schema.name)
    )


def must_allocate(schema: Any) -> bool:
    """Whether it is an op of torch's own that returns a new tensor."""
    returns_one = any(str(each.type) == "Tensor" and not each.alias_info for each in schema.returns)
    return returns_one and schema.name.startswith("aten::") and not any(map(_is_written, schema.arguments))


def work_of(schema: Any, arguments: Arguments, scalars: Sequence[object], made: int, device: str) -> Work:
    """``made`` is the size of the tensors that it has returned, and ``scalars`` are its other arguments."""
    # A Python number reaches an op as a tensor with no dimensions.
    numbers = {Argument((), (), dtype, "cpu", True) for dtype in (torch.float64, torch.int64)}
    given = [(index, each) for index, one in enumerate(arguments) for each in _each(one)]
    tensors = [(index, each) for index, each in given if not index or each not in numbers]
    shown = [each for index, each in tensors if not schema.arguments[index].is_out]
    return Work(
        schema.name,
        (schema.name,),
        tuple(each.shape for each in shown),
        tuple(str(each.dtype).removeprefix("torch.") for each in shown),
        device,
        _flops_of_call(schema, arguments, scalars),
        _bytes_moved(schema, tensors, made, device),
    )


def _is_written(parameter: Any) -> bool:
    return bool(parameter.alias_info and parameter.alias_info.is_write)


def _bytes_moved(schema: Any, tensors: list[tuple[int, Argument]], made: int, device: str) -> int | None:
    name, parameters = schema.name, schema.arguments
    is_unreported = not made and device != "cpu" and must_allocate(schema)
    if is_unreported or _DEPENDS_ON_INDICES.search(name) or not all(each.is_dense for _, each in tensors):
        return None
    changed = sum(each.size() for index, each in tensors if _is_written(parameters[index]))
    first = sum(each.size() for index, each in tensors if not index and not parameters[0].is_out)
    others = sum(each.size() for index, each in tensors if index and not parameters[index].is_out)
    if _IGNORES_ITS_FIRST.search(name):
        first = 0
    elif _GATHERS.search(name):
        first = min(first, made + changed)
    elif (
        name.startswith("aten::_embedding_bag") and "backward" not in name
    ):  # it reads one row for each index
        (_, table), (_, indices), *_ = tensors
        first = min(first, math.prod(indices.shape) * table.shape[-1] * table.dtype.itemsize)
    elif name.startswith("aten::nll_loss"):  # it reads one score for each target
        others, first = (first, 0) if name.endswith("backward") else (others, min(first, others))
    elif _SCATTERS.search(name):
        first, changed = 0, min(changed, math.prod(tensors[-1][1].shape) * tensors[0][1].dtype.itemsize)
    return first + others + changed + made


@functools.lru_cache(4096)
def _packet(name: str) -> Any:
    namespace, _, short = name.partition("::")
    return getattr(getattr(torch.ops, namespace), short, None) if short else None


def has_a_formula(name: str) -> bool:
    return is_an_op(name) and _packet(name) in flop_counter.flop_registry


def _flops_of_call(schema: Any, arguments: Arguments, scalars: Sequence[object]) -> int | None:
    name = schema.name
    if not has_a_formula(name):
        return 0 if name.partition("::")[0] in _TORCHS_OWN and not _MULTIPLIES.search(name) else None
    tensors = [each for one in arguments for each in _each(one)]
    # The FLOPs of packed sequences and of sparse matrices depend on values, which the profiler lacks.
    if any(not each.is_dense or ("attention" in name and each.dtype is torch.int32) for each in tensors):
        return None
    given = [
        (parameter, _on_meta(argument) if argument is not None else scalar)
        for parameter, argument, scalar in zip(schema.arguments, arguments, scalars, strict=True)
        if not parameter.is_out
    ]

    def is_default(parameter: Any, value: object) -> bool:
        is_plain = parameter.has_default_value() and not isinstance(value, torch.Tensor)
        return bool(is_plain and value in (None, parameter.default_value))

    named = {each.name: value for each, value in given if each.kwarg_only and not is_default(each, value)}
    given = [pair for pair in given if not pair[0].kwarg_only]
    while given and is_default(*given[-1]):  # as a dispatch mode gets them
        given.pop()
    return flops_of(name, [value for _, value in given], named)


def _on_meta(argument: Argument | tuple[Argument, ...]) -> object:
    if isinstance(argument, Argument):
        return torch.empty_strided(argument.shape, argument.strides, dtype=argument.dtype, device="meta")
    return list(map(_on_meta, argument))


def flops_of(name: str, args: Sequence[object], kwargs: dict[str, object] | None = None) -> int | None:
    """By the formula of ``torch.utils.flop_counter``. None if there is none, or it fails."""
    op, kwargs = _packet(name), kwargs or {}
    # Finding a result's shape imports much of the compiler, so the formula is first tried without it.
    for result in (lambda: None, lambda: op(*args, **kwargs)):
        with ignoring(Exception):
            return int(flop_counter.flop_registry[op](*args, **kwargs, out_val=result()))
    return None
