"""Costs inside compiled code. The eager run is the judge of FLOPs, and arithmetic that of bytes."""

import json
import re

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import annotate_modules, timing
from support import hub, processes
from support.counted import compiled, table
from support.lines import texts_of
from support.program_files import line_of, programs_beside
from support.versions import inner_ranges, needs

pytestmark = pytest.mark.modes("timed")
PROGRAMS = programs_beside(__file__)
WEIGHT = torch.ones(64, 64, requires_grad=True)


def model(x):
    with R("project"):
        x = x @ WEIGHT
    with R("first"):
        x = x.sin()
    with R("second"):
        return x.double() + 1


def step(function, x):
    with R("step"):
        function(x).sum().backward()
        WEIGHT.grad = None


@inner_ranges
@pytest.mark.parametrize("dynamic", [False, True])
def test_inductors_kernels_have_their_bytes_ops_and_lines(dynamic, measure):
    function = compiled(model, "inductor", dynamic=dynamic, fullgraph=True)
    step(function, torch.ones(32, 64))
    size = 48 if dynamic else 32
    with torch._dynamo.config.patch(error_on_recompile=True):
        rows = measure(step, function, torch.ones(size, 64), warm_up=0)
    product = 2 * size * 64 * 64
    assert (rows["step"].flops, rows["step/project"].flops, rows["step"].compile_ms) == (
        2 * product,
        product,
        0,
    )
    (kernel,) = (mixed := rows["step/mixed: first + second"]).kernels
    assert kernel.name.startswith("cpp_fused") and {"aten::sin", "aten::add"} < set(kernel.ops)
    assert (kernel.bytes_moved, kernel.flops, kernel.dtypes) == (size * 64 * 12, 0, ("float32", "float64"))
    assert kernel.shapes == ((size, 64),) * 2 and kernel.time_ms > 0
    assert mixed.kept_bytes == mixed.peak_bytes == size * 64 * 8
    assert texts_of(mixed) == ["x = x.sin()", "return x.double() + 1"]
    assert texts_of(rows["step/project"]) == texts_of(rows["step/project (backward)"]) == ["x = x @ WEIGHT"]
    assert sum(each.count for row in rows.values() for each in row.measured.graphs) == 2


@inner_ranges
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_the_fx_backends_cost_what_the_eager_run_does(backend, measure):
    def figures(function):
        rows = measure(step, function, torch.ones(32, 64))
        return {path: (row.flops, set(texts_of(row))) for path, row in rows.items() if "/" in path}

    assert figures(compiled(model, backend)) == figures(model)


@inner_ranges
def test_a_compilation_inside_the_block_is_no_part_of_the_costs(measure):
    function, x = compiled(model, "inductor"), torch.ones(32, 64)
    cold, warm = measure(step, function, x, warm_up=0), measure(step, function, x)
    assert {path: (row.flops, row.bytes_moved) for path, row in cold.items()} == {
        path: (row.flops, row.bytes_moved) for path, row in warm.items()
    }
    assert (cold["step"].measured.is_steady, warm["step"].measured.is_steady) == (False, True)


@inner_ranges
def test_a_range_across_a_graph_break_is_one_call(measure):
    def broken(x):
        with R("whole"):
            x = x @ x
            torch._dynamo.graph_break()
            return x @ x

    row = measure(compiled(broken), torch.ones(8, 8))["whole"]
    assert (row.count, row.flops, sum(each.count for each in row.kernels)) == (1, 4 * 8**3, 2)


@inner_ranges
def test_a_graph_with_no_range_inside_has_costs_too(measure):
    table, rows = torch.ones(1000, 16), torch.arange(4)
    row = measure(R("around")(compiled(lambda rows: table[rows] * 2, "inductor")), rows)["around"]
    assert (row.flops, row.bytes_moved) == (0, 4 * 8 + 2 * 4 * 16 * 4)


@inner_ranges
def test_a_matmul_that_became_a_loop_keeps_its_flops(measure):
    row = measure(compiled(R("dot")(lambda x: x @ x.T), "inductor"), torch.ones(1, 32))["dot"]
    assert row.flops == 64 and row.kernels[0].name.startswith("cpp_fused")


@needs("torch>=2.8", "earlier releases have no template for a matmul of two inputs on a CPU")
def test_a_template_of_max_autotune_has_its_flops(measure):
    options = {"max_autotune": True, "max_autotune_gemm_backends": "CPP"}
    function = compiled(R("product")(lambda x, y: torch.bmm(x, y).relu()), "inductor", options=options)
    with torch.no_grad():
        row = measure(function, torch.ones(2, 16, 32), torch.ones(2, 32, 64))["product"]
    assert row.flops == 2 * 2 * 16 * 32 * 64 and all(each.name.startswith("cpp_") for each in row.kernels)
    assert row.bytes_moved == 4 * 2 * (16 * 32 + 32 * 64 + 16 * 64)


@inner_ranges
def test_a_cpp_wrapper_has_only_its_memory(measure):
    with torch.no_grad():
        rows = measure(
            R("all")(compiled(model, "inductor", options={"cpp_wrapper": True})), torch.ones(32, 64)
        )
    assert {(row.flops, row.bytes_moved) for row in rows.values()} == {(None, None)} and len(rows) == 3
    assert rows["all"].kept_bytes == 32 * 64 * 8
    assert "C++ wrapper" in table()


def test_the_block_is_no_graph_break(warned):
    def function(x):
        with timing.costs():
            return x + 1

    assert compiled(function, "eager", fullgraph=True)(torch.ones(())) == 2
    assert "around the call" in warned()[0]


@pytest.mark.fresh
@pytest.mark.modes("on")
@inner_ranges
def test_a_warm_cache_gives_the_lines_where_they_are_now(tmp_path):
    def run(name, source, *options):
        (tmp_path / name).write_text(source)
        cache = str(tmp_path / "cache")
        done = processes.command(
            "run", *options, "--json", "t.json", name, cwd=tmp_path, TORCHINDUCTOR_CACHE_DIR=cache
        )
        (row,) = json.loads((tmp_path / "t.json").read_text())["rows"]
        lines = [line.rpartition("/")[2] for kernel in (row["kernels"] or [])[1:] for line in kernel["lines"]]
        return int(done.stdout), row["bytes_moved"], lines, "has since changed" in done.stderr

    program = PROGRAMS / "hits_the_cache.py"
    source, first = program.read_text(), int(line_of(program, "x.sin()").partition(":")[2])
    assert run("a.py", source) == (0, None, [], False)
    assert run("a.py", source, "--costs") == (1, 1200, [f"a.py:{first}", f"a.py:{first + 1}"], False)
    assert run("b.py", f"\n\n{source}", "--costs") == (
        1,
        1200,
        [f"b.py:{first + 2}", f"b.py:{first + 3}"],
        False,
    )
    assert run("a.py", source.replace("+ 3", "+ (3)"), "--costs") == (1, 1200, [f"a.py:{first}"], True)


@pytest.mark.models
@pytest.mark.parametrize("backend", [None, pytest.param("inductor", marks=inner_ranges)])
@pytest.mark.parametrize("name", hub.NAMES)
def test_the_flops_of_real_architectures_are_torchs_own_count(name, backend, measure):
    network, x = hub.small(name)

    def train(function):
        network.zero_grad()
        with R("forward"):
            loss = sum(each.square().sum() for each in function(x).values())
        with R("backward"):
            loss.backward()

    with FlopCounterMode(display=False) as forward:
        network(x)
    with FlopCounterMode(display=False) as both:
        train(network)
    with annotate_modules(network):
        rows = measure(train, compiled(network, backend) if backend else network)
    assert rows["forward"].flops == forward.get_total_flops() > 0
    assert rows["forward"].flops + rows["backward"].flops == both.get_total_flops()
    lines = {line for row in rows.values() for kernel in row.kernels if kernel.flops for line in kernel.lines}
    assert lines and all(re.search(r"^transformers/.*\.py:\d+$", line) for line in lines)
