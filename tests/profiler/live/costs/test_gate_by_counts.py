"""``compare --costs``, and the reasons that a plain ``compare`` gives."""

import json
import re

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing
from compat_nvtx.cli import main
from support import processes
from support.counted import compiled
from support.program_files import copy_program, programs_beside
from support.versions import inner_ranges

pytestmark = pytest.mark.modes("timed")
PROGRAMS = programs_beside(__file__)
X, WEIGHT = torch.ones(4096, 64), torch.ones(64, 64, requires_grad=True)


def layers(x):
    for _ in range(6):
        x = x.tanh()
    return x


def model(plant=None):
    with R("project"):
        x = X @ WEIGHT
        if plant == "extra matmul":
            x = x @ WEIGHT
    with R("moved" if plant == "moved" else "activate"):
        if plant == "upcast":
            x = x.double()
        x = x.sin()
        if plant == "graph break":
            torch._dynamo.graph_break()
        if plant == "lost fusion":
            x = torch.cumsum(x, 0)
        return x.cos().sum()


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(name, function, *args, steps=3):
        function(*args), timing.reset()
        for _ in range(steps):
            function(*args), timing.step()
        with timing.costs():
            function(*args), timing.step()
        return str(timing.write_json(name))

    return save


@pytest.fixture
def compare(capsys):
    def run(*arguments, status=0):
        capsys.readouterr()
        assert main(["compare", *arguments]) == status
        return "".join(capsys.readouterr())

    return run


GATE = ("--costs", "--fail-above", "0")


def test_the_same_work_passes_a_gate_of_nothing_wherever_it_lies_and_however_long_the_run(saved, compare):
    before = saved("a.json", model)
    for after in (saved("b.json", model, steps=20), saved("c.json", model, "moved")):
        assert compare(before, after, *GATE).count("the same") == 5


@pytest.mark.parametrize(
    ("plant", "backend", "count", "where", "line"),
    [
        ("upcast", None, "bytes moved", "activate", "x = x.double()"),
        ("extra matmul", None, "FLOPs", "project", "x = x @ WEIGHT"),
        pytest.param("lost fusion", "inductor", "kernels", "activate", "torch.cumsum", marks=inner_ranges),
        pytest.param(
            "graph break", "aot_eager", "compiled graphs", "activate", "graph_break()", marks=inner_ranges
        ),
    ],
)
def test_a_planted_change_fails_with_its_range_and_line(plant, backend, count, where, line, saved, compare):
    function = compiled(model, backend) if backend else model
    with torch.no_grad():
        files = saved("a.json", function), saved("b.json", function, plant)
    shown = compare(*files, *GATE, status=1)
    assert count in shown.rpartition("FAIL: more than 0% higher")[2]
    first = re.search(rf"^{count} \+.* in (.*)\n((?: {{8}}.*\n)+)", shown, re.M)
    assert first[1] == where and line in first[2]
    assert "FAIL" not in compare(*files, "--costs", "--fail-above", "1000")


@inner_ranges
def test_a_break_that_sends_a_function_back_to_eager_fails(saved, compare):
    def loop(breaks):
        for _ in range(2):
            with R("layer"):
                x = X.sin()
            if breaks:
                torch._dynamo.graph_break()
        return x

    files = saved("a.json", compiled(loop, "eager"), False), saved("b.json", compiled(loop, "eager"), True)
    assert "ops outside graphs" in compare(*files, *GATE, status=1).rpartition("FAIL")[2]


@pytest.mark.fresh
@pytest.mark.modes("on")
@pytest.mark.parametrize("runs", [((20, 20), (6, 20)), ((0, 5), (0, 12))], ids=["evaluation", "no steps"])
def test_the_length_of_a_loop_changes_no_count(runs, tmp_path, compare):
    copy_program(PROGRAMS / "trains_and_evaluates.py", tmp_path)
    for name, sizes in zip("ab", runs, strict=True):
        processes.command("run", "--auto", "--costs", "--json", name, "job.py", *sizes, cwd=tmp_path)
    for only in ([], ["--only", "model/0/0"] * bool(runs[0][0])):
        shown = compare(str(tmp_path / "a"), str(tmp_path / "b"), *GATE, *only)
        assert "the same" in shown and "fell" not in shown


def test_a_removed_checkpoint_fails_by_its_memory(saved, compare):
    def step(saves):
        x = X @ WEIGHT
        with R("layers"):
            for _ in range(4):
                x = checkpoint(layers, x, use_reentrant=False) if saves else layers(x)
        x.sum().backward()

    shown = compare(saved("a.json", step, True), saved("b.json", step, False), *GATE, status=1)
    assert shown.endswith("higher: peak memory\n")
    assert re.search(r"^peak memory \+.* in layers.*\n.*x = x.tanh\(\)", shown, re.M)


def test_work_in_no_range_counts_and_only_narrows_the_gate(saved, compare):
    files = saved("a.json", model), saved("b.json", lambda: (model(), X @ WEIGHT))
    assert re.search(r"FLOPs \+33.6 M in \(outside ranges\)", compare(*files, *GATE, status=1))
    compare(*files, *GATE, "--only", "project")


def test_a_plain_comparison_says_why(saved, compare):
    shown = compare(saved("a.json", model, "upcast"), saved("b.json", model))
    assert re.search(r"^activate +4 kernels became 3, and bytes fell by 62%$", shown, re.M)


def test_another_torch_is_a_warning_and_no_costs_an_error(saved, compare, tmp_path):
    record = json.loads((tmp_path / saved("a.json", model)).read_text())
    record["origin"] |= {"torch": "1.0", "device": "abacus"}
    (tmp_path / "b.json").write_text(json.dumps(record))
    assert compare("a.json", "b.json", *GATE).count("WARNING") == 2
    timing.reset(), model(), timing.write_json("c.json")
    assert "c.json has no costs" in compare("a.json", "c.json", *GATE, status=2)


@pytest.mark.parametrize("costs", [[], ["--costs"]])
def test_in_markdown_a_name_stays_text(costs, saved, compare, spend):
    name = "`a` | <b> @c\n# d"
    files = (
        saved(file, R(name)(lambda n=n: [(X @ WEIGHT, spend(9)) for _ in range(n)]), steps=6)
        for file, n in (("a", 1), ("b", 30))
    )
    shown = compare(*files, *costs, "--markdown", "--fail-above", "50", status=1)
    assert shown.startswith("**FAIL:**") and "\n# d" not in shown
    assert f"`` `a` {'|' if costs else chr(92) + '|'} <b> @c\\n# d ``" in shown
    assert len({len(re.findall(r"(?<!\\)\|", line)) for line in shown.splitlines() if line[:1] == "|"}) == 1


@pytest.mark.fresh
@pytest.mark.modes("on")
def test_two_processes_of_a_real_job_count_the_same(tmp_path, compare):
    for name in ("a.json", "b.json"):
        processes.command(
            "run", "--auto", "--costs", "--json", name, processes.ROOT / "examples/train.py", cwd=tmp_path
        )
    assert compare(str(tmp_path / "a.json"), str(tmp_path / "b.json"), *GATE).count("the same") == 5


@pytest.mark.models
@pytest.mark.fresh
@pytest.mark.modes("on")
def test_the_gate_of_the_walk_through(tmp_path, compare):
    source = (processes.ROOT / "examples/distilgpt2.py").read_text()
    (tmp_path / "job.py").write_text(source.replace("(8, 256)", "(1, 16)"))
    for name, *options in (("before",), ("after", "--fused")):
        processes.command("run", "--auto", "--costs", "--json", name, "job.py", *options, cwd=tmp_path)
    shown = compare(str(tmp_path / "after"), str(tmp_path / "before"), *GATE, status=1)
    assert re.search(
        r"^kernels \+42 in model/h.0/mlp/act and 5 more\n +transformers/activations.py", shown, re.M
    )
