"""Tests for a real GPU, which otherwise run on the simulated one. Without either, most run on the CPU.

They need pytest and transformers alone: no network, no nvtx package, no installation of this one.
"""

import gc
import gzip
import inspect
import json
import re
import sys
import threading
import time
from collections import Counter

import pytest
import torch
from torch.testing import assert_close

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import annotate_modules, bench, timing
from compat_nvtx.environment import TORCH
from compat_nvtx.kinds import REPLAY
from compat_nvtx.listeners.device import captured
from compat_nvtx.ranges import ENVIRONMENT
from support import processes
from support.counted import compiled, take_counts
from support.engines import TOKENS, Block
from support.kernels import DEVICE, HAS_ARITHMETIC, recording, synchronize
from support.program_files import copy_program, programs_beside
from support.versions import inner_ranges, needs

PROGRAMS = programs_beside(__file__)
ON_GPU = DEVICE == "cuda"
# A matmul must take much longer than its launch.
WIDTH = 4096 if ON_GPU else 64

pytestmark = [
    pytest.mark.parametrize("device", [pytest.param(DEVICE, marks=[pytest.mark.gpu] * ON_GPU)]),
    inner_ranges,
]
timed = pytest.mark.modes("timed")
only_there = pytest.mark.gpu
real_gpu = pytest.mark.real_gpu


def rows():
    return {"/".join(row.path): row for row in timing.report()}


def five_matmuls(x):
    with R("light"):
        x = x @ x @ x
    with R("heavy"):
        return x @ x @ x @ x


def backlog(x, matmuls=40):
    for _ in range(matmuls):
        x @ x


def library_calls(kernels):
    return Counter(
        path for path, _ in {(each.path, each.library_call) for each in kernels if each.library_call}
    )


@timed
def test_each_kernel_of_a_small_gpt2_is_the_twins_and_in_its_range(device):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(n_layer=2, n_embd=128, n_head=4, vocab_size=512, use_cache=False)
    config.bos_token_id = config.eos_token_id = 0
    model, tokens = (
        transformers.GPT2Model(config).to(device).eval(),
        torch.arange(64, device=device).view(2, 32),
    )

    def seen_in(function):
        with torch.no_grad():
            function(tokens)
            with recording() as seen:
                output = function(tokens).last_hidden_state
        return output, seen.kernels()

    twins_output, twins = seen_in(compiled(model, "inductor", fullgraph=True))
    with annotate_modules(model):
        _, eager = seen_in(model)
        output, kernels = seen_in(compiled(model, "inductor", fullgraph=True))
    assert [each.name for each in kernels] == [each.name for each in twins]
    if HAS_ARITHMETIC:
        assert_close(output, twins_output)
    assert library_calls(kernels) == library_calls(eager)
    assert library_calls(kernels)["h.1", "h.1.mlp", "h.1.mlp.c_fc"] == 1
    generated = [each for each in kernels if each.name.startswith("triton")]
    for op, module in (("tanh", r"mlp\.act"), ("layer_norm", "ln_"), ("embedding", "w[tp]e")):
        paths = ["/".join(each.path) for each in generated if op in each.name]
        assert bool(paths) == ON_GPU and all(re.search(module, path) for path in paths), (op, paths)


@timed
@pytest.mark.parametrize("backend", [None, "inductor"])
def test_totals_agree_with_the_profilers_kernels_and_nothing_waits(device, backend):
    model, x = compiled(five_matmuls, backend) if backend else five_matmuls, torch.eye(WIDTH, device=device)
    model(x), timing.reset()
    with recording() as seen:
        backlog(x)
        for _ in range(10):
            model(x)
        assert not (ON_GPU and torch.cuda.current_stream().query()), "a range waited for the device"
    assert [(name, row.count, row.clock) for name, row in rows().items()] == [
        *[("light", 10, device), ("heavy", 10, device)]
    ]
    for name, row in rows().items():
        theirs = sum(each.milliseconds for each in seen.kernels() if each.path == (name,))
        assert 0 < 0.95 * theirs <= row.total_ms and (row.total_ms <= 1.05 * theirs or not ON_GPU)


@timed
def test_a_range_that_launches_nothing_has_its_host_time(device):
    backlog(x := torch.eye(WIDTH, device=device), 1), synchronize()
    backlog(x, 200)
    with R("tokenise"):
        time.sleep(0.02)
    assert not (ON_GPU and torch.cuda.current_stream().query()), "the backlog is too short for this device"
    (row,) = timing.report()
    assert row.host_ms >= 20 and (row.total_ms < 1 if ON_GPU else row.total_ms == row.host_ms)


@timed
def test_backward_lies_under_the_range_around_it(device):
    model, threads = compiled(five_matmuls, "inductor"), set()
    x = torch.eye(64, device=device, requires_grad=True)
    x.register_hook(lambda _: threads.add(threading.get_ident()))
    for _ in range(3):
        loss = model(x).sum()
        with R("backward"):
            loss.backward()
    assert (threading.get_ident() not in threads) == ON_GPU
    found = {path: count for path, count in take_counts().items() if "mixed" not in path}
    inside = ["backward", "backward/heavy (backward)", "backward/light (backward)"]
    assert found == dict.fromkeys(["light", "heavy", *inside], 3)


@timed
@pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])
def test_cuda_graphs(device, split, monkeypatch):
    monkeypatch.setattr(
        captured, "SETTINGS", captured.SETTINGS._replace(time_graphs=split and TORCH >= (2, 8))
    )
    model, x = compiled(five_matmuls, "inductor", mode="reduce-overhead"), torch.eye(WIDTH, device=device)

    def step():
        torch.compiler.cudagraph_mark_step_begin()
        with R("step"), torch.no_grad():
            return model(x)

    for _ in range(3):
        result = step()
        if HAS_ARITHMETIC:
            assert_close(result, x)
    timing.reset()
    with recording() as seen:
        for _ in range(20):
            step()
    replays = [each for each in seen.of("cuda_runtime", "cuda_driver") if "GraphLaunch" in each["name"]]
    assert len(replays) == 20 * ON_GPU
    found, kernels = rows(), sum(each.milliseconds for each in seen.kernels())
    heavy = found["step/heavy"]
    if ON_GPU and not captured.SETTINGS.time_graphs:
        assert (heavy.count, heavy.unsplit_count, heavy.share) == (0, 20, None)
        assert found[f"step/{REPLAY.name}"].total_ms == pytest.approx(kernels, rel=0.05)
    else:
        assert (heavy.count, heavy.unsplit_count, bool(heavy.estimated_count)) == (20, 0, ON_GPU)
        assert heavy.total_ms == pytest.approx(0.6 * kernels, rel=0.05) or not ON_GPU


@timed
@only_there
def test_a_capture_by_hand_with_built_names_and_a_report_in_it(device):
    x, graph = torch.ones((), device=device), torch.cuda.CUDAGraph()
    with R("before"):
        x + 1
    with torch.cuda.graph(graph), R("".join(["built", " name"])), R("loss {}", x):
        y = x + 1
        timing.report()
    gc.collect()
    x.fill_(2)
    graph.replay()
    assert y.item() == 3 or not HAS_ARITHMETIC
    assert rows()["built name/loss {}"].unsplit_count == rows()["before"].count == 1


@timed
@only_there
def test_a_child_on_another_stream_leaves_its_parents_self_time(device):
    x, side = torch.eye(WIDTH, device=device), torch.cuda.Stream()
    for _ in range(3):
        with R("layer"):
            with torch.cuda.stream(side), R("beside"):
                backlog(x, 4)
            backlog(x, 4)
    layer, beside = timing.report()
    assert layer.self_ms == layer.total_ms > 0 and beside.overlapped_ms == beside.total_ms > 0


@timed
@only_there
def test_a_graphed_module_is_not_inside_itself(device):
    inner = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Linear(64, 64))
    model, x = torch.nn.Sequential(inner).to(device), torch.ones(4, 64, device=device)
    with annotate_modules(model):
        torch.cuda.make_graphed_callables(inner, (x,))
        timing.reset()
        for _ in range(3):
            model(x).sum().backward()
    found = rows()
    assert found["0"].count == found[f"0/{REPLAY.name}"].count == found["0/0.1"].unsplit_count == 3
    assert found[f"0 (backward)/{REPLAY.name}"].count == 3
    assert not {"0/0", "0 (backward)/0 (backward)"} & set(found)


@timed
@only_there
@needs("torch>=2.14", "earlier releases end a capture in one step")
def test_a_capture_that_is_ended_in_two_steps(device):
    x, graph = torch.ones((), device=device), torch.cuda.CUDAGraph()
    x + 1, synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        with R("inside"):
            x + 1
        graph.capture_end_pre(), graph.instantiate(), graph.capture_end_post()
    graph.replay()
    assert rows()["inside"].unsplit_count == rows()[REPLAY.name].count == 1


@timed
def test_a_name_that_changes_is_not_frozen_in_a_graph(device):
    def model(x, phase):
        with R(phase):
            return x @ x

    model, x = compiled(model, "inductor", mode="reduce-overhead"), torch.eye(64, device=device)
    for phase in ["warm-up"] * 3 + ["decode"] * 5:
        torch.compiler.cudagraph_mark_step_begin()
        model(x, phase)
    calls = {path: row.count + row.unsplit_count for path, row in rows().items()}
    assert calls["{}" if ON_GPU else "decode"] == 5


@timed
@only_there
@real_gpu
@needs("torch>=2.16", "this way to ask for Cuspy is 2.16's")
def test_cuspy_puts_ranges_on_the_gpus_rows(device, tmp_path):
    pytest.importorskip("cupti")
    model, x = compiled(five_matmuls, "inductor"), torch.eye(64, device=device)
    model(x)
    kinds = torch.profiler.ProfilerActivity
    cuspy = torch.profiler.ProfilerActivityConfig(profiler_configs=[torch.profiler.CuspyConfig()])
    with torch.profiler.profile(activities=[kinds.CPU, {kinds.CUDA: cuspy}]) as profile:
        model(x), synchronize()
    profile.export_chrome_trace(str(trace := tmp_path / "trace.json.gz"))
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    assert {"light", "heavy"} <= {each["name"] for each in events if each.get("cat") == "gpu_user_annotation"}


PROTON = PROGRAMS / "under_proton.py"


@pytest.mark.fresh
@only_there
@real_gpu
def test_proton_has_each_kernel_under_its_range_once(device, tmp_path):
    processes.run(PROTON, cwd=tmp_path, on=True, from_scratch=True)
    node = json.loads((tmp_path / "profile.hatchet").read_text())[0]
    for name in ("step", "matmul"):
        (node,) = (each for each in node["children"] if each["frame"]["name"] == name)
    assert node["children"] and all(kernel["metrics"]["time (ns)"] > 0 for kernel in node["children"])


@timed
@only_there
@real_gpu
@pytest.mark.tensorrt
@pytest.mark.skipif(ENVIRONMENT.torch_tensorrt is None, reason="needs a Torch-TensorRT wheel")
def test_a_tensorrt_engine_with_ranges_is_refitted_with_the_right_weights(device, torch_tensorrt):
    x = TOKENS.to(device)
    old, new = (Block().eval().to(device) for _ in range(2))
    options = {"min_block_size": 1, "immutable_weights": False}
    options |= {"cache_built_engines": False, "reuse_cached_engines": False}
    with annotate_modules(old), annotate_modules(new), torch.no_grad():
        engine = torch_tensorrt.dynamo.compile(torch.export.export(old, (x,)), [x], **options)
        assert_close(engine(x), old(x), atol=1e-2, rtol=1e-2)
        assert not torch.allclose(old(x), new(x), atol=0.1)
        refit = torch_tensorrt.dynamo.refit_module_weights
        # Older releases keep a map of the weights, and read the layers' names without it.
        has_map = "use_weight_map_cache" in inspect.signature(refit).parameters
        for way in [{}, *[{"use_weight_map_cache": False}] * has_map]:
            refitted = refit(engine, torch.export.export(new, (x,)), [x], **way)
            assert_close(refitted(x), new(x), atol=1e-2, rtol=1e-2)


@timed
def test_a_graph_that_was_exported_on_the_cpu_is_timed_where_it_runs(device):
    class Model(torch.nn.Module):
        forward = staticmethod(five_matmuls)

    module = torch.export.export(Model(), (torch.eye(64),), strict=False).module().to(device)
    module(torch.eye(64, device=device))
    assert [(name, row.clock) for name, row in rows().items()] == [("light", device), ("heavy", device)]


WORKERS = PROGRAMS / "forks_workers.py"


@pytest.mark.fresh
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_forked_workers_live(device):
    done = processes.run(WORKERS, device, COMPAT_NVTX_TIMING="1")
    assert done.stdout.split() == ["4", "0", device] and done.stderr.count("\nitem ") == 2


def test_a_stage_is_timed_on_the_device(device):
    x, timer = torch.eye(WIDTH, device=device), timing.StageTimer(["light", "heavy"])
    for stage, matmuls in (("light", 2), ("heavy", 20)) * 2:
        with timer.stage(stage):
            backlog(x, matmuls)
    light, heavy = timer.report()
    assert (heavy.clock, heavy.count) == (device, 2) and (heavy.mean_ms > 5 * light.mean_ms or not ON_GPU)


def test_bench_waits_for_the_device_and_probes_it(device):
    x = torch.eye(WIDTH, device=device)
    result = bench.measure(lambda: x @ x, warm_up=1, iters=5)
    assert bool(result.peak_gpu_bytes) == bool(result.session.gpus) == ON_GPU
    assert not ON_GPU or torch.cuda.current_stream().query()
    if ON_GPU and HAS_ARITHMETIC:  # the simulated GPU has no nvidia-smi
        assert result.session.gpus[0].sm_clock_mhz


@pytest.mark.fresh
@real_gpu
def test_doctor(device):
    # On a CPU, test_doctor.py runs the check.
    found = json.loads(processes.command("doctor", "--json", *["--check"] * ON_GPU).stdout)
    assert [gpu["name"] for gpu in found["gpus"] or ()][:1] == (
        [torch.cuda.get_device_name()] if ON_GPU else []
    )
    assert {each["status"] for each in found.get("checks", ()) if each["device"] == device} == (
        {"ok"} if ON_GPU else set()
    )


JOB = PROGRAMS / "replays_graphs.py"


@pytest.mark.fresh
@pytest.mark.nsys
@real_gpu
def test_the_table_of_nsight_systems(device, tmp_path):
    copy_program(JOB, tmp_path)
    table = processes.command("run", "--nsys", "job.py", device, cwd=tmp_path).stderr.partition(
        "Nsight Systems, "
    )[2]
    assert f"clock: {'sums of kernels' if ON_GPU else 'CPU'}" in table
    assert re.findall(r"^ *(?:first|second) +(\d+)", table, re.M) == ["3", "3", "7", "7"]
    assert (
        re.findall(r"^(?:warm-up|steady) +(\d+)", table, re.M) == ["1", "1"]
        and "not in the report" not in table
    )


@timed
@pytest.mark.parametrize("backend", [None, "inductor"])
def test_costs_have_flops_memory_lines_and_the_kernels_times(device, backend):
    def model(x):
        with R("product"):
            x = x @ x
        with R("tanh"):
            return x.tanh()

    def step():
        function(x).sum().backward()
        x.grad = None

    x = torch.eye(WIDTH, device=device, requires_grad=True)
    function = compiled(model, backend) if backend else model
    step(), timing.reset()
    with timing.costs():
        step()
    found = rows()
    assert (found["product"].flops, found["product (backward)"].flops) == (2 * WIDTH**3, 4 * WIDTH**3)
    assert (found["product"].kept_bytes, found["tanh"].bytes_moved) == (x.nbytes, 2 * x.nbytes)
    for path in ("product", "tanh", "tanh (backward)"):
        (kernel,) = found[path].kernels
        assert kernel.device == device and "test_on_a_device.py:" in kernel.lines[0]
        assert 0 < kernel.time_ms <= 1.1 * found[path].total_ms


@timed
@only_there
def test_the_costs_of_a_replayed_cuda_graph_are_unknown(device):
    function = R("outer")(compiled(R("inner")(lambda x: x @ x), "inductor", mode="reduce-overhead"))
    for _ in range(3):
        function(torch.eye(64, device=device))
    timing.reset()
    with timing.costs():
        function(torch.eye(64, device=device))
    found = rows()
    assert found["outer"].flops is None
    assert REPLAY.name in [kernel.name for row in found.values() for kernel in row.kernels or ()]


def costs_of(step):
    step()
    timing.reset()
    with timing.costs():
        step()
    return rows()


@timed
def test_attention_and_its_backward_pass(device):
    dtype = torch.bfloat16 if ON_GPU else torch.float32
    q, k, v = (torch.ones(2, 4, 128, 64, device=device, dtype=dtype, requires_grad=True) for _ in range(3))

    def step():
        with R("attention"):
            result = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        result.sum().backward()

    found, one_matmul = costs_of(step), 2 * 2 * 4 * (128 * 129 // 2) * 64
    assert (found["attention"].flops, found["attention (backward)"].flops) == (2 * one_matmul, 5 * one_matmul)
    (kernel,) = (each for each in found["attention (backward)"].kernels if each.flops)
    assert kernel.time_ms > 0 and "test_on_a_device.py:" in kernel.lines[0]


@timed
@real_gpu
def test_cudnns_convolutions(device):
    layer = torch.nn.Conv2d(16, 32, 3, padding=1, bias=False).to(device)
    image = torch.ones(8, 16, 32, 32, device=device, requires_grad=True)

    def step():
        with R("convolution"):
            result = layer(image)
        result.sum().backward()

    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        found, flops = costs_of(step), 2 * 8 * 32 * 32 * layer.weight.numel()
    assert (found["convolution"].flops, found["convolution (backward)"].flops) == (flops, 2 * flops)
    assert all(each.time_ms > 0 for each in found["convolution (backward)"].kernels if each.flops)
