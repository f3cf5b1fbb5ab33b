"""Identify the torch ops that do no matrix multiplication, which is needed to describe generated kernels."""

import functools
import re
from collections.abc import Callable
from typing import Any

from ..util.signals import ignoring

FLEX, FLEX_BACKWARD = "flex_attention", "flex_attention_backward"

_AROUND_THE_STEM = re.compile(
    r"^_*(foreach_|native_|cudnn_|miopen_|mkldnn_|unsafe_|nested_|fused_)?"
    r"|(_backward|_forward|_copy|_functional|_data|_with_indices|_|[123]d)+$"
)
# These match the name stems of ops that torch does not tag as pointwise.
_NORMALISES = r"(\w+_)?((batch|layer|group|rms|weight|vector)_norm|softmax)\w*|norm|renorm"
_REDUCES = (
    r"a?m(ax|in)|aminmax|argm(ax|in)|all|any|allclose|equal|count_nonzero|dist|mean|mode|prod|std|var|trace"
    r"|(nan|pow|linalg__pow)?sum|(nan)?median|(std|var)_mean|log(cum)?sumexp|cum\w+|hist\w+|bincount|isin|sort|topk"
    r"|kthvalue|unique\w*|nonzero\w*|bucketize|searchsorted|segment_reduce|\w*(_|un)pool|\w+_loss|binary_cross_entropy\w*"
)
_MOVES = (
    r"to|to_\w+|copy\w*|cat|stack|chunk_cat|block_diag|flip|roll|rot90|repeat\w*|take|put|gather|index\w*|masked_\w+"
    r"|\w*scatter\w*|embedding\w*|\w+_pad|constant_pad_nd|im2col|col2im|\w+shuffle|tri[lu](_indices)?|diag_embed|coalesce"
    r"|local_scalar_dense|pin_memory|pack_padded_sequence|narrow|reshape|lift\w*|lazy_clone|tensor_from_mask\w*"
    r"|from_padded|upsample_\w+|grid_sampler\w*|reorder_\w+|convert_\w+|rnn_flatten_weight|view\w*|transpose|t"
    r"|permute|slice|select|split\w*|expand|alias|detach|(un)?squeeze|unfold|diagonal|as_strided|unbind|set"
)
_FILLS = (
    r"(new_)?(zeros?|ones|full|empty)\w*|fill\w*|eye|a?range|l(in|og)space|scalar_tensor|\w+_window|fft_r?fftfreq"
    r"|rand\w*|philox_\w+|bernoulli|binomial|cauchy|exponential|geometric|(log_)?normal|multinomial|poisson|uniform"
)
_IS_POINTWISE = (
    r"add_relu|floor_divide|glu|hardswish|log_sigmoid|prelu_kernel|rrelu_with_noise|complex|polar|dropout|lerp"
    r"|adam|adamw|adagrad|sgd|amp_\w+|thnn_fused_\w+|transform_bias_rescale_qkv|(de|fake_)?quantize(_\w+)?|int_repr"
    r"|linalg_cross|linalg_check_errors|\w*assert\w*|is_\w+|\w*sym_\w+|print|q_\w+|qscheme"
)
_NO_FLOPS = re.compile("|".join([_NORMALISES, _REDUCES, _MOVES, _FILLS, _IS_POINTWISE]))
_COMMUNICATES = re.compile(r"(_?c10d(_functional\w*)?|_dtensor|fsdp)::")
_INDUCTORS_MOVES = re.compile(
    r"inductor::(accumulate_grad|resize_storage_bytes)_|prims::inductor_(seed|rand)"
)


def communicates(name: str) -> bool:
    """Return whether the op belongs to a distributed namespace, such as c10d or FSDP."""
    return bool(_COMMUNICATES.match(name))


@functools.lru_cache(4096)
def packet_of(name: str) -> Any:
    """Return the ``torch.ops`` overload packet for a name such as ``aten::add``, or None."""
    import torch  # a trace is read without it

    namespace, _, short = name.partition("::")
    return getattr(getattr(torch.ops, namespace), short, None) if short else None


def is_pointwise(name: str) -> bool:
    packet = packet_of(name)
    with ignoring(AttributeError, RuntimeError):
        return any(
            tag.name == "pointwise" for each in packet.overloads() for tag in getattr(packet, each).tags
        )
    return False


@functools.lru_cache(4096)
def has_no_flops(name: str, is_pointwise: Callable[[str], bool] = is_pointwise) -> bool:
    """Return whether the op is known to be pointwise, a reduction, or data movement."""
    namespace, _, short = name.partition("::")
    if namespace != "aten":
        return communicates(name) or bool(_INDUCTORS_MOVES.match(name))
    stem = _AROUND_THE_STEM.sub("", short)
    return bool(_NO_FLOPS.fullmatch(stem)) or is_pointwise(name) or is_pointwise(f"aten::{stem}")
