"""FLOPs against arithmetic, and the rule that an op which multiplies never reads 0."""

import re

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing
from compat_nvtx.internals import op_kinds
from compat_nvtx.profiler.ops import op_flops
from compat_nvtx.profiler.ops.op_events import Argument
from support import processes
from support.program_files import programs_beside
from support.versions import needs

pytestmark = pytest.mark.modes("timed")
PROGRAMS = programs_beside(__file__)
ones = torch.ones
LINEAR_ALGEBRA = re.compile(
    r"(^|_)(add|b|badd|addb|s|sp|hsp|sspadd)?mm(_|$)|matmul|(^|_|add)(mv|v?dot|addr|ger)(_|$)|(?<!upsample_)(?<!bi)linear"
    r"|conv(?!ert)|attention|transformer|rnn(?!_flatten)|(?<!fused_)(lstm|gru)|fft_(c2|r2)|(?<!re)solve|cholesky|inv(erse|_ex)"
    r"|svd|(^|_)(eig|qr|geqrf|ormqr)|(^|_)lu($|_factor)|ldl|det$|lstsq|householder|matrix_exp|[cp]dist|euclidean"
)


def flops_of(function):
    timing.reset()
    with timing.costs(), R("work"):
        function()
    return timing.report()[0].flops


def with_backward(layer, *inputs):
    def step():
        result = layer(*(each.requires_grad_() for each in inputs))
        (result[0] if isinstance(result, tuple) else result).sum().backward()

    return step


def attention(**options):
    return lambda *inputs: F.scaled_dot_product_attention(*inputs, **options)


def heads():
    return [ones(2, 3, 32, 8) for _ in range(3)]


COMPLEX, INT8 = {"dtype": torch.complex64}, {"dtype": torch.int8}
CASES = {
    "mv": (lambda: ones(5, 7) @ ones(7), 2 * 35),
    "dot": (lambda: ones(7) @ ones(7), 14),
    "in place": (lambda: ones(5, 3).addmm_(ones(5, 7), ones(7, 3)), 2 * 105),
    "addbmm": (lambda: ones(5, 3).addbmm(ones(2, 5, 7), ones(2, 7, 3)), 4 * 105),
    "complex": (lambda: ones(5, 7, **COMPLEX) @ ones(7, 3, **COMPLEX), 8 * 105),
    "strided convolution": (lambda: nn.Conv1d(2, 4, 3, stride=2, dilation=2)(ones(1, 2, 11)), 2 * 4 * 24),
    "depthwise": (with_backward(nn.Conv2d(8, 8, 3, padding=1, groups=8), ones(2, 8, 4, 4)), 6 * 256 * 9),
    "transposed": (
        with_backward(nn.ConvTranspose2d(4, 6, 2, stride=2, groups=2), ones(1, 4, 3, 3)),
        6 * 9 * 48,
    ),
    "attention": (lambda: attention()(*heads()), 4 * 6 * 32 * 32 * 8),
    "causal, both passes": (with_backward(attention(is_causal=True), *heads()), 14 * 6 * (32 * 33 // 2) * 8),
    "lstm": (with_backward(nn.LSTM(16, 32), ones(10, 2, 16)), 3 * 2 * 20 * 128 * 48),
    "fft": (lambda: torch.fft.rfft(ones(4, 64)), None),
    "solver": (lambda: torch.linalg.solve(torch.eye(8), ones(8)), None),
    "meta": (lambda: ones(4, 4, device="meta") @ ones(4, 4, device="meta"), None),
    "others": (lambda: F.cross_entropy(F.layer_norm(ones(4, 4).cumsum(0), [4]), ones(4).long()), 0),
}


@pytest.mark.parametrize("case", CASES)
def test_against_arithmetic(case):
    function, expected = CASES[case]
    assert flops_of(function) == expected


@needs("torch>=2.10", "these ops had no kernels for a CPU")
def test_quantised_and_grouped_matmuls():
    assert flops_of(lambda: torch._int_mm(ones(32, 16, **INT8), ones(16, 8, **INT8))) == 2 * 32 * 16 * 8
    ends = torch.tensor([4, 32], dtype=torch.int32)
    assert flops_of(lambda: torch._grouped_mm(ones(32, 16), ones(2, 16, 8), offs=ends)) == 2 * 32 * 16 * 8


def test_the_fused_transformer_layer_has_the_flops_of_its_parts():
    layer, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval(), ones(2, 10, 16)
    with torch.no_grad():
        assert flops_of(lambda: layer(x)) == 2 * 20 * 16 * (4 * 16 + 2 * 32) + 4 * 2 * 10 * 10 * 16


FLEX = PROGRAMS / "compiled_flex_attention.py"


@needs("torch>=2.8", "flex attention did not compile for a CPU")
@pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="its kernel needs AVX")
def test_compiled_flex_attention_skips_the_blocks_that_its_mask_hides():
    done = processes.run(FLEX, on=True, from_scratch=True, TORCHINDUCTOR_VEC_ISA_OK="1")
    assert int(done.stdout) == 4 * 2 * 256**2 * 16 * 3 / 4


def test_formulas_of_ops_that_only_a_gpu_has():
    def tensor(*shape, dtype="float8_e4m3fn"):
        return Argument(shape, None, dtype)

    scaled = {"self": tensor(32, 16), "mat2": tensor(16, 8), "scale_a": tensor(dtype="float32")}
    assert op_flops.flops_of("aten::_scaled_mm", scaled) == 2 * 32 * 16 * 8
    layer = {"input": tensor(10, 2, 16), "weight": (tensor(128, 16), tensor(128, 32), tensor(128))}
    assert op_flops.flops_of("aten::_cudnn_rnn", layer) == 2 * 20 * 128 * 48


def test_no_op_of_torchs_that_multiplies_or_solves_is_known_to_have_no_flops():
    names = {
        name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")
    }
    suspects = {name for name in names if LINEAR_ALGEBRA.search(name.removeprefix("aten::"))}
    moves_or_asks = re.compile("upsample|flatten_weight|reorder|is_|_use_|convert|acceptable")
    assert len(suspects) > 150
    assert {
        name for name in suspects if op_kinds.has_no_flops(name) and not moves_or_asks.search(name)
    } == set()


SWEEP = PROGRAMS / "sweeps_the_op_database.py"


def test_torchs_database_of_ops_has_none_that_multiplies_and_reads_zero():
    """Its import changes torch's settings, so it gets a process of its own."""
    pattern = rf"{LINEAR_ALGEBRA.pattern}|fft\.|einsum|tensordot"
    tried, *zero = processes.run(SWEEP, pattern, on=True, warns=True).stdout.split()
    assert int(tried) > 60 and zero == []
