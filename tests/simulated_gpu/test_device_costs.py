"""Costs on the simulated GPU, through torch's real allocator, profiler and autograd threads."""

import io
import sys
import threading

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import scaled_dot_product_attention
from torch.utils.checkpoint import checkpoint

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing
from compat_nvtx.profiler.live.session import sessions
from compat_nvtx.profiler.live.snapshot import whole_record
from compat_nvtx.profiler.report import text as as_text
from compat_nvtx.profiler.report.document import Options
from compat_nvtx.profiler.report.overview import document_of
from support.lines import texts_of
from support.simulated_gpu import control
from support.versions import needs

pytestmark = [pytest.mark.simulated, pytest.mark.modes("timed"), pytest.mark.usefixtures("running_clock")]
MIB = 1 << 20


def ones(*shape, device="cuda", **options):
    return torch.ones(shape, device=device, **options)


def measure(function, *args):
    function(*args)
    timing.reset()
    with timing.costs():
        function(*args)
    return {"/".join(row.path): row for row in timing.report()}


def printed():
    timing.print_report(file=(text := io.StringIO()))
    return text.getvalue()


def test_kernel_times_and_frees_outside_ops():
    x = ones(512, 512)

    @R("chain")
    def chain():
        for _ in range(50):
            x @ x

    with control.choosing_durations(lambda *_: 0.1):
        row = measure(chain)["chain"]
    (kernel,) = row.kernels
    assert (kernel.name, kernel.device, kernel.count) == ("aten::mm", "cuda", 50)
    assert kernel.time_ms == pytest.approx(5, rel=0.01)
    torch.cuda.reset_peak_memory_stats()
    chain()
    peak = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()  # with cuBLAS's workspace
    assert (row.flops, row.peak_bytes, row.kept_bytes) == (100 * 512**3, peak, 0) and peak >= MIB


def test_an_extensions_kernels_are_counted_and_another_threads_are_not():
    x, done = ones(64, 64), threading.Event()

    def elsewhere():
        with torch.cuda.stream(torch.cuda.Stream()):
            while not done.wait(1e-4):
                control.launch(0.001)

    def step():
        with R("products"):
            for _ in range(200):
                x @ x
        with R("extension"):
            for _ in range(60):
                control.launch(0.001)

    (thread := threading.Thread(target=elsewhere)).start()
    rows = measure(step)
    done.set(), thread.join()
    assert rows["products"].flops == 400 * 64**3
    assert [(each.name, each.count, each.flops) for each in rows["extension"].kernels] == [
        ("planted_kernel", 60, None)
    ]


def test_each_device_has_its_level_and_each_op_its_peak():
    x = ones(64, 64)

    @R("two")
    def step():
        x @ x
        with torch.backends.cudnn.flags(enabled=False):
            torch.conv2d(ones(1, 3, 8, 8), ones(4, 3, 2, 2))
        return torch.empty(1 << 30, dtype=torch.uint8, device="cuda:0"), ones(1 << 30, device="cuda:1")

    row, table = measure(step)["two"], printed()
    assert row.peak_bytes == 4 << 30 and "tensors: 4 GiB on cuda:1" in table and "on cuda:0: 1" in table
    peaks = {each.name: each.kind_of_peak for each in row.kernels if each.flops}
    assert peaks == {"aten::mm": "float32", "aten::convolution": "tf32"}
    whole = as_text.render(document_of(whole_record(sessions.current), Options()), is_trimmed=False)
    assert "67 TFLOP/s in float32, 494 TFLOP/s in tf32" in whole


def test_transfers_and_communication_are_bounds_of_their_own():
    x, on_host = ones(8, 8), torch.ones(8, 8)

    def step():
        with R("upload"):
            x.copy_(on_host)
        with R("gradients"):
            torch.distributed.all_reduce(x)

    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=2)
    try:
        with control.choosing_durations(lambda *_: 200):
            rows, lines = measure(step), printed().splitlines()
    finally:
        torch.distributed.destroy_process_group()
    assert rows["gradients"].flops == 0
    assert any(line.startswith("upload") and "transfer" in line for line in lines)
    assert any(line.startswith("gradients") and "communication" in line for line in lines)


def generated(row):
    return [each for each in row.kernels if each.name.startswith("triton_")]


def test_a_template_with_an_epilogue():
    def model(x, weight):
        with R("product"):
            return (x @ weight).relu()

    options = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON", "test_configs.max_mm_configs": 1}
    function = torch.compile(model, options=options | {"benchmark_epilogue_fusion": False})
    row = measure(function, ones(128, 256), ones(256, 64))["product"]
    (kernel,) = generated(row)
    assert (kernel.device, kernel.ops) == ("cuda", ("aten::mm", "aten::relu"))
    assert kernel.time_ms == pytest.approx(0.01, rel=0.01)
    assert (row.flops, kernel.bytes_moved) == (2 * 128 * 256 * 64, 4 * (128 * 256 + 256 * 64 + 128 * 64))
    assert texts_of(row) == ["return (x @ weight).relu()"]


def test_foreach_kernels_and_split_reductions():
    def model(a, b, large):
        with R("foreach"):
            doubled = torch._foreach_mul([a, b], 2)
        with R("sum"):
            return doubled, large.sum()

    rows = measure(torch.compile(model), ones(64, 64), ones(64, 32), ones(2048, 2048))
    assert [each.bytes_moved for each in generated(rows["foreach"])] == [2 * 4 * 64 * 96]
    first, second = generated(rows["sum"])
    assert first.bytes_moved - (second.bytes_moved - 4) == 4 * 2048**2


class Squares(torch.autograd.Function):
    threads = ()

    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        Squares.threads += ((threading.get_ident(), sys.gettrace() is not None),)
        return gradient @ gradient


def test_a_backward_pass_stays_on_autograds_thread_and_has_its_lines_there():
    x, Squares.threads = ones(8, 8, requires_grad=True), ()

    def step():
        with R("custom"):
            y = Squares.apply(x)
        y.sum().backward()

    row = measure(step)["custom (backward)"]
    step()
    assert row.flops == 2 * 8**3 and set(texts_of(row)) == {"return gradient @ gradient"}
    (thread,) = {thread for thread, _ in Squares.threads}
    assert thread != threading.get_ident() and [each for _, each in Squares.threads] == [False, True, False]


@pytest.mark.parametrize("reentrant", [False, True])
def test_recomputed_nodes_are_not_taken_for_the_forward_passs(reentrant, tmp_path):
    """Both threads are brought to one number first, so that their nodes' numbers collide."""
    x, weights = ones(64, 64, requires_grad=True), [ones(64, 64 * n, requires_grad=True) for n in (1, 2, 3)]

    def first(x, weight):
        return (x @ weight) @ weight.T

    def step(make_range):
        y = x
        for number, weight in enumerate(weights):
            with make_range(f"layer{number}"):
                y = checkpoint(first, y, weight, use_reentrant=reentrant)
        y.sum().backward()

    def align_numbers():
        target = torch.autograd._get_sequence_nr() + 1000

        def count_up(*_):
            with torch.enable_grad():
                while torch.autograd._get_sequence_nr() < target:
                    x.view(-1)

        (y := x.sum()).register_hook(count_up)
        y.backward(), count_up()

    align_numbers()
    with torch.profiler.profile(record_shapes=True) as profiler:
        step(torch.profiler.record_function)
    profiler.export_chrome_trace(str(tmp_path / "trace.json"))
    align_numbers()
    with timing.costs():
        step(R)
    for rows in (timing.read_json(tmp_path / "trace.json"), timing.report()):
        for number, weight in enumerate(weights):
            name = f"layer{number}"
            flops = sum(row.flops for row in rows if len(row.path) == 1 and name in row.path[0])
            assert flops / (2 * 64 * weight.numel()) in (
                7,
                8,
            )  # two forward, four backward, and those run again
    lines = {
        text for row in timing.report() if row.phase == "backward" and row.flops for text in texts_of(row)
    }
    assert "return (x @ weight) @ weight.T" in lines


def test_a_stream_that_the_job_does_not_wait_for_is_not_waited_for():
    x, side = ones(8, 8), torch.cuda.Stream()
    x @ x
    with timing.costs():
        with R("main"):
            x @ x
        control.launch(3_600_000, side)
    assert not side.query() and control.counters().device_waits == 0
    assert timing.report()[0].kernels[0].time_ms > 0 and "still running on another stream" in printed()


def test_another_threads_capture_is_left_alone():
    x, is_capturing, may_end = ones(8, 8), threading.Event(), threading.Event()

    def capture():
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            control.launch(1)
            is_capturing.set(), may_end.wait()

    x @ x
    with timing.costs():
        R("product")(torch.mm)(x, x)
        (thread := threading.Thread(target=capture)).start()
        is_capturing.wait()
    may_end.set(), thread.join()
    assert control.counters().illegal_calls == 0 and timing.report()[0].flops == 2 * 8**3


@pytest.mark.parametrize("backend", [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION])
def test_a_causal_mask_at_the_lower_right(backend):
    q, k = (ones(2, 4, length, 64, dtype=torch.bfloat16, requires_grad=True) for length in (64, 1024))

    def step():
        with R("right"), sdpa_kernel(backend):
            right = scaled_dot_product_attention(q, k, k, attn_mask=causal_lower_right(64, 1024))
        with R("left"), sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION):
            left = scaled_dot_product_attention(q, k, k, attn_mask=causal_upper_left(64, 1024))
        (left + right).sum().backward()

    rows, seen = measure(step), torch.ones(64, 1024)
    for name, mask in (("right", seen.tril(1024 - 64)), ("left", seen.tril())):
        one_matmul = 2 * 2 * 4 * 64 * int(mask.sum())
        assert (rows[name].flops, rows[f"{name} (backward)"].flops) == (2 * one_matmul, 5 * one_matmul)


def test_flash_attention_that_is_called_directly():
    q = ones(2, 128, 4, 64, dtype=torch.bfloat16)
    flash = torch.ops.aten._flash_attention_forward

    def step():
        with R("whole"):
            flash(q, q, q, None, None, 128, 128, 0.0, False, False)
        with R("window"):
            flash(q, q, q, None, None, 128, 128, 0.0, True, False, window_size_left=16, window_size_right=0)

    rows = measure(step)
    assert (rows["whole"].flops, rows["window"].flops) == (4 * 2 * 4 * 128 * 128 * 64, None)


@needs("torch>=2.11", "earlier releases have no varlen_attn")
def test_packed_sequences_have_unknown_flops():
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.nn.attention.varlen import varlen_attn

    offsets, q = torch.tensor([0, 512, 576], dtype=torch.int32).cuda(), ones(576, 8, 64, dtype=torch.bfloat16)
    packed = R("packed")(lambda: varlen_attn(q, q, q, offsets, offsets, 512, 512, window_size=(-1, 0)))
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # the simulated GPU has no cuDNN
        assert measure(packed)["packed"].flops is None
