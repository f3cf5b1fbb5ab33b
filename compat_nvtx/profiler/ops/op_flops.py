"""Count an op's FLOPs by formula. Ops known to have no matmul count 0, and all others are unknown.

A multiply-add is two FLOPs, and a complex one eight. Attention counts the scores that are not masked.
"""

import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ...internals import op_kinds
from ...internals.op_kinds import FLEX, FLEX_BACKWARD, packet_of
from ...util.signals import ignoring
from . import schemas
from .op_events import Argument

Call = Mapping[str, Any]
"""This maps an op's parameter names to arguments, in order. An unrecorded argument is None."""
RECOMPUTED_IN_ATTENTION = 0.2
"""One of the five matmuls in attention's backward pass recomputes the scores."""

_NO_MASK, _UPPER_LEFT, _LOWER_RIGHT = range(3)
"""These are the values of ``custom_mask_type``."""
_LENGTHS = ("cum_seq_q", "cu_seqlens_q", "seqused_k", "seqlen_k", "block_table")
_WINDOWS = ("window_size", "window_size_left", "window_size_right")


def _tensors(call: Call) -> list[Argument]:
    return [each for each in call.values() if isinstance(each, Argument)]


def _matmul(call: Call, skip: int = 0) -> int:
    left, right = _tensors(call)[skip : skip + 2]
    packed = 2 if "float4" in str(left.dtype) else 1
    return 2 * left.numel() * packed * (right.shape[-1] if len(right.shape) > 1 else 1)


def _outer_product(call: Call) -> int:
    return 2 * int(call["vec1"].numel() * call["vec2"].numel())


def _grouped_matmul(call: Call) -> int:
    """Count a grouped matmul. Each row or column is in one group, and rows past the last offset count too."""
    left, right = _tensors(call)[:2]
    groups = left.shape[0] if len(left.shape) == len(right.shape) == 3 else 1
    return 2 * groups * left.shape[-2] * left.shape[-1] * right.shape[-1]


def _linear(call: Call, weight: int = 1, dimension: int = 0) -> int:
    """Count a linear layer whose output features are ``dimension`` of the tensor at index ``weight``."""
    tensors = _tensors(call)
    return 2 * tensors[0].numel() * tensors[weight].shape[dimension]


def _convolution(call: Call) -> int:
    image, weight = _tensors(call)[:2]
    places = image.shape[2:]
    if not call["transposed"]:
        stride, padding, dilation = (
            list(call[name]) * (len(places) // len(call[name])) for name in ("stride", "padding", "dilation")
        )
        places = tuple(
            (size + 2 * padding[axis] - dilation[axis] * (weight.shape[2 + axis] - 1) - 1) // stride[axis] + 1
            for axis, size in enumerate(places)
        )
    return int(2 * image.shape[0] * math.prod(places) * weight.numel())


def _convolution_backward(call: Call) -> int:
    """Count one forward pass for each requested gradient, of the input and of the weight."""
    gradient, image, weight = _tensors(call)[:3]
    places = (image if call["transposed"] else gradient).shape[2:]
    return int(2 * image.shape[0] * math.prod(places) * weight.numel() * sum(call["output_mask"][:2]))


def _scores(call: Call, *, is_flash: bool = False) -> int:
    """Return the number of unmasked query-key pairs over all heads.

    A GPU's flash attention aligns a causal mask at the lower right, and the others at the upper left.
    """
    _require_whole_sequences(call)
    if call["is_causal"] is None:
        raise ValueError("the mask was not recorded")
    query, key = call["query"], call["key"]
    mask = (_LOWER_RIGHT if is_flash else _UPPER_LEFT) if call["is_causal"] else _NO_MASK
    return math.prod(query.shape[:-2]) * _unmasked(query.shape[-2], key.shape[-2], mask)


def _scores_with_heads_last(call: Call) -> int:
    """Count scores for the low-level ops under ``scaled_dot_product_attention``, which libraries call too."""
    _require_whole_sequences(call)
    batch, queries, heads, _ = call["query"].shape
    if "custom_mask_type" in call:
        mask = call["custom_mask_type"]
    else:
        mask = {True: _LOWER_RIGHT, False: _NO_MASK}[call["is_causal"]]
    return int(batch * heads * _unmasked(queries, call["key"].shape[1], mask))


def _require_whole_sequences(call: Call) -> None:
    lengths = (call.get(name) for name in _LENGTHS)
    if any(isinstance(each, Argument) and each.numel() > 1 for each in lengths):
        raise ValueError("the lengths of packed sequences are values, which the profiler lacks")
    if any(isinstance(size := call.get(name), int) and size >= 0 for name in _WINDOWS):
        raise ValueError("it has a sliding window")


def _unmasked(queries: int, keys: int, mask: int) -> int:
    side = min(queries, keys)
    triangle = side * (side + 1) // 2
    return {
        _NO_MASK: queries * keys,
        _UPPER_LEFT: triangle + (queries - side) * keys,
        _LOWER_RIGHT: triangle + (keys - side) * queries,
    }[mask]


def _scores_in_blocks(call: Call) -> int:
    """Count scores for flex attention, whose kernel skips fully masked blocks."""
    query, key, blocks = call["query"], call["key"], call["blocks"]
    heads, queries, keys = math.prod(query.shape[:-2]), query.shape[-2], key.shape[-2]
    return round(float(heads * queries * keys * blocks))


def _attention(call: Call, scores: Callable[[Call], int] = _scores) -> int:
    return 2 * scores(call) * int(call["query"].shape[-1] + call["value"].shape[-1])


def _attention_backward(call: Call, scores: Callable[[Call], int] = _scores) -> int:
    return 2 * scores(call) * int(3 * call["query"].shape[-1] + 2 * call["value"].shape[-1])


def _recurrent(call: Call) -> int:
    """Count an RNN, which multiplies each token by each weight matrix once."""
    tokens, *others = _tensors(call)
    weights = call.get("weight") or others[:2]
    return 2 * math.prod(tokens.shape[:-1]) * sum(each.numel() for each in weights if len(each.shape) == 2)


def _recurrent_backward(call: Call) -> int:
    has_weights = call["output_mask"][3] if "output_mask" in call else True
    return _recurrent(call) * (2 if has_weights else 1)


def _each(names: str, formula: Callable[..., int], **options: object) -> dict[str, Callable[[Call], int]]:
    full_names = (name if "::" in name else f"aten::{name}" for name in names.split())
    return dict.fromkeys(full_names, functools.partial(formula, **options))


_ATTENTIONS = [
    f"_scaled_dot_product_{kind}"
    for kind in ("flash_attention_for_cpu", "efficient_attention", "cudnn_attention")
]
_flash_scores = functools.partial(_scores, is_flash=True)
_FORMULAS: dict[str, Callable[[Call], int]] = {
    **_each("mm bmm mv dot vdot _int_mm _scaled_mm _scaled_mm_v2", _matmul),
    **_each("addmm addmm_ _addmm_activation baddbmm baddbmm_ addbmm addbmm_ addmv addmv_", _matmul, skip=1),
    **_each("_scaled_addmm", _matmul, skip=1),
    **_each("addr addr_", _outer_product),
    **_each("_grouped_mm _scaled_grouped_mm _scaled_grouped_mm_v2", _grouped_matmul),
    **_each("linear _weight_int8pack_mm mkldnn::_linear_pointwise", _linear),
    **_each("mkl::_mkl_linear", _linear, weight=2),
    **_each("_weight_int4pack_mm _weight_int4pack_mm_for_cpu", _linear, weight=2, dimension=1),
    **_each("convolution _convolution", _convolution),
    **_each("convolution_backward", _convolution_backward),
    **_each(" ".join(_ATTENTIONS), _attention),
    **_each(" ".join(f"{name}_backward" for name in _ATTENTIONS), _attention_backward),
    **_each("_scaled_dot_product_flash_attention", _attention, scores=_flash_scores),
    **_each("_scaled_dot_product_flash_attention_backward", _attention_backward, scores=_flash_scores),
    **_each(
        "_flash_attention_forward _efficient_attention_forward", _attention, scores=_scores_with_heads_last
    ),
    **_each(
        "_flash_attention_backward _efficient_attention_backward",
        _attention_backward,
        scores=_scores_with_heads_last,
    ),
    **_each("mkldnn_rnn_layer _cudnn_rnn miopen_rnn", _recurrent),
    **_each("mkldnn_rnn_layer_backward _cudnn_rnn_backward miopen_rnn_backward", _recurrent_backward),
    FLEX: functools.partial(_attention, scores=_scores_in_blocks),
    FLEX_BACKWARD: functools.partial(_attention_backward, scores=_scores_in_blocks),
}


def elements_of_result(name: str, call: Call) -> int | None:
    """Return the output elements of a forward matmul, convolution or attention, which a trace may lack."""
    with ignoring(ArithmeticError, LookupError, AttributeError, TypeError, ValueError):
        if re.fullmatch("aten::(add|b|badd|baddb)?mm", name):
            left, right = _tensors(call)[-2:]
            return math.prod(left.shape[:-1]) * right.shape[-1]
        if re.fullmatch("aten::_?convolution", name) and not call["transposed"]:
            weight = _tensors(call)[1]
            return _convolution(call) // (2 * weight.numel()) * weight.shape[0]
        if "attention" in name and "backward" not in name:
            return int(math.prod(call["query"].shape[:-1]) * call["value"].shape[-1])
    return None


def recomputed_share(name: str) -> float:
    is_attention = name in _FORMULAS and "attention" in name
    return RECOMPUTED_IN_ATTENTION if is_attention and name.endswith("backward") else 0


def has_no_flops(name: str) -> bool:
    return op_kinds.has_no_flops(name, schemas.is_pointwise)


def has_a_formula(name: str) -> bool:
    return name in _FORMULAS or _has_a_registered_formula(name)


def needs_scalars(name: str) -> bool:
    """Return whether the op's FLOPs depend on non-tensor arguments, such as a stride or ``is_causal``.

    An op without a formula of ours may have one in torch's registry, which takes all arguments.
    """
    return name not in _FORMULAS or bool(re.search("conv|attention|rnn", name))


def _registry() -> Mapping[Any, Any]:
    """Return torch's FLOP registry. It is imported lazily because its module imports Triton."""
    from torch.utils import flop_counter

    return flop_counter.flop_registry


def _has_a_registered_formula(name: str) -> bool:
    """Return whether torch's FLOP registry has a usable formula for the op.

    Its attention and convolution formulas are not usable, since they ignore masks, lengths and groups.
    """
    if not (schemas.has_torch() and schemas.overloads_of(name)) or packet_of(name) not in _registry():
        return False
    return not re.match(r"aten::.*(conv|attention)|torch_attn::", name)


def flops_of(name: str, call: Call) -> int | None:
    """Return the op's FLOPs, or None if they are unknown."""
    tensors = list(_all_tensors(call.values()))
    if not has_a_formula(name):
        return 0 if has_no_flops(name) else None
    if not all(each.is_dense for each in tensors):  # a sparse matrix's FLOPs depend on its values
        return None
    if name not in _FORMULAS:
        return _by_a_registered_formula(name, call)
    # A formula raises if the recording lacks one of its arguments.
    with ignoring(ArithmeticError, LookupError, AttributeError, TypeError, ValueError):
        is_complex = any(each.dtype is not None and each.dtype.startswith("complex") for each in tensors)
        return _FORMULAS[name](call) * (4 if is_complex else 1)
    return None


def _all_tensors(values: Iterable[object]) -> Iterable[Argument]:
    for value in values:
        if isinstance(value, Argument):
            yield value
        elif isinstance(value, tuple | list):
            yield from _all_tensors(value)


def on_meta(value: Any) -> Any:
    import torch

    if isinstance(value, Argument):
        dtype = getattr(torch, value.dtype) if value.dtype else None
        if value.strides is None:
            return torch.empty(value.shape, dtype=dtype, device="meta")
        return torch.empty_strided(value.shape, value.strides, dtype=dtype, device="meta")
    return list(map(on_meta, value)) if isinstance(value, tuple) else value


def as_dispatched(call: Call, parameters: Sequence[Any]) -> tuple[list[object], dict[str, object]]:
    """Return the arguments as a dispatch mode would receive them, with tensors on the meta device."""

    def is_default(parameter: Any) -> bool:
        value = call.get(parameter.name)
        return bool(parameter.has_default_value() and (value is None or value == parameter.default_value))

    inputs = [each for each in parameters if not each.is_out]
    positional = [each for each in inputs if not each.kwarg_only]
    while positional and is_default(positional[-1]):
        positional.pop()
    named = {
        each.name: on_meta(call[each.name]) for each in inputs if each.kwarg_only and not is_default(each)
    }
    return [on_meta(call.get(each.name)) for each in positional], named


def _by_a_registered_formula(name: str, call: Call) -> int | None:
    overloads = (each.arguments for each in schemas.torchs_schemas(name))
    parameters = next((each for each in overloads if [one.name for one in each] == list(call)), ())
    formula = _registry()[packet_of(name)]
    # Finding a result's shape imports much of the compiler, so the formula is first tried without it.
    for has_result in (False, True):
        with ignoring(Exception):
            args, kwargs = as_dispatched(call, parameters)
            result = packet_of(name)(*args, **kwargs) if has_result else None
            return int(formula(*args, **kwargs, out_val=result))
    return None
