"""The audit judges a model as it ships: compiled by its own code, in its own way."""

import json
import runpy
import shutil

import pytest
import torch

from compat_nvtx import NVTXRangeDecorator
from compat_nvtx.audit import AuditError, audit, watch
from compat_nvtx.audit.baseline import write_baseline
from support import audited, processes
from support.audited import X
from support.versions import needs

pytestmark = pytest.mark.modes("on", "off")
SCRIPTS = processes.TESTS / "scenarios" / "audited"
shares_blocks = needs("torch>=2.6", "earlier releases compile each module apart")


def eagerly(function, **options):
    return torch.compile(function, backend="eager", **options)


class Block(torch.nn.Module):
    def __init__(self, index):
        super().__init__()
        self.index = index

    def forward(self, x, cache):
        return x @ cache[self.index]


class Blocks(torch.nn.Module):
    """Each block reads its own entry of a cache, so each is compiled anew, until the limit."""

    def __init__(self, compile_block):
        super().__init__()
        self.blocks = torch.nn.ModuleList(compile_block(Block(index)) for index in range(12))

    def forward(self, x):
        cache = [x] * 12
        for block in self.blocks:
            x = block(x, cache)
        return x


def in_place(block, **options):
    block.compile(backend="eager", **options)
    return block


def by_forward(block):
    block.forward = eagerly(block.forward)
    return block


def test_the_report_is_whole_when_the_block_ends():
    compiled_before = eagerly(audited.break_first)
    compiled_before(X)
    with watch() as report:
        with pytest.raises(AttributeError, match="has ended"):
            assert report.ok
        compiled_before(X), eagerly(audited.clean)(X)
    assert (report.ok, report.calls, report.graph_count, len(report.breaks)) == (False, 2, 2, 1)


def test_a_block_that_compiles_nothing_fails():
    with watch() as report:
        audited.clean(X)
    assert report.problems == ["nothing compiled"]


def test_the_blocks_exception_is_its_own_and_the_report_is_still_made():
    with pytest.raises(torch._dynamo.exc.Unsupported), watch() as report:
        eagerly(audited.break_first, fullgraph=True)(X)
    assert "a compiled call raised" in report.problems and report.breaks[0].source.startswith("print")


def test_watches_nest():
    with watch() as outer:
        with watch() as inner:
            eagerly(audited.clean)(X)
        eagerly(audited.break_first)(X)
    assert (inner.ok, inner.graph_count, outer.ok, outer.graph_count) == (True, 1, False, 2)


@shares_blocks
@pytest.mark.parametrize("compile_block", [in_place, eagerly, by_forward])
def test_blocks_past_the_recompile_limit_fail(compile_block):
    model = Blocks(compile_block)
    for given in (model, lambda x: model(x)):
        report = audit(given, X)
        assert not report.ok and "limit" in report.fallbacks[0].reason and report.eager_ops == 4


@shares_blocks
def test_blocks_that_crash_as_shipped_fail_whatever_the_baseline(tmp_path):
    write_baseline(tmp_path / "base.json", audit(Blocks(in_place), X))
    assert audit(Blocks(in_place), X, baseline=tmp_path / "base.json").ok
    crashing = Blocks(lambda block: in_place(block, fullgraph=True))
    assert "a compiled call raised" in audit(crashing, X, baseline=tmp_path / "base.json").problems


@needs("torch>=2.11", "earlier releases capture no scalar under fullgraph")
def test_fullgraph_changes_what_is_captured():
    def model(x):
        return x.sum() / x.max().item()

    assert not audit(model, X).ok and audit(model, X, fullgraph=True).ok
    assert audit(eagerly(model, fullgraph=True), X).ok
    assert "keeps its own dynamic" in audit(eagerly(model, fullgraph=True), X, dynamic=True).warnings[0]


def test_a_disabled_function_is_not_taken_for_a_compiled_one():
    model = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Tanh())
    model[1].forward = torch.compiler.disable(model[1].forward)
    assert audit(model, X).calls == 1


@pytest.mark.modes("on")
def test_a_recompile_for_our_proxy_is_not_the_models_own(monkeypatch):
    from compat_nvtx.compiler.dynamo.stand_ins import share_decorated_forwards

    def compile_block(block):
        block.forward = NVTXRangeDecorator("block")(block.forward)
        return eagerly(lambda x, cache: block(x, cache))

    share_decorated_forwards.undo()
    try:
        with watch() as report:
            for _ in range(2):
                compile_block(Block(0))(X, [X])
    finally:
        share_decorated_forwards.install()
    assert all(each.cause == "profiling" for each in report.recompiles if "Ranged" in each.guard)
    assert report.recompiles


def loops(x, turns):
    x = x @ x
    if not turns:
        print(end="")
    for _ in range(turns):
        print(end="")
    return x @ x


def test_a_baseline_holds_fallbacks_and_recompiles(tmp_path):
    path = tmp_path / "base.json"

    def problems(function, *calls):
        with watch(baseline=path, breaks_only=True) as report:
            for arguments in calls:
                eagerly(function)(X, arguments)
        return report.problems

    write_baseline(path, audit(loops, (X, 0)))
    assert problems(loops, 0) == [] and problems(loops, 2) == ["new functions that fell back to eager: 1"]
    write_baseline(path, audit(audited.specialised, (X, ""), more_inputs=[(X, "a")]))
    assert problems(audited.specialised, "", "a") == []
    assert problems(audited.specialised, "", "a", "aa") == ["new recompiles: 1"]


@pytest.mark.parametrize("file", ["../tests/support/audited.py", "support/audited.py", "audited.py"])
def test_an_old_baseline_passes_what_it_passed(file, tmp_path):
    report = audit(audited.no_op_context, X)
    known = [{"file": file, "function": each.function, "source": each.source} for each in report.breaks]
    old = json.loads((processes.TESTS / "data" / "baseline-1.json").read_text()) | {"breaks": known}
    (tmp_path / "base.json").write_text(json.dumps(old))
    assert report.fallbacks and audit(audited.no_op_context, X, baseline=tmp_path / "base.json").ok


def test_a_missing_baseline_is_refused_before_the_block_runs():
    with pytest.raises(AuditError, match="does not exist"), watch(baseline="missing.json"):
        raise AssertionError


@pytest.mark.fresh
@pytest.mark.modes("off")
def test_a_baseline_is_the_same_in_a_checkout_and_in_site_packages(tmp_path):
    texts = []
    for folder in ("src", ".tox/py/lib/site-packages"):
        (package := tmp_path / folder / "mylib").mkdir(parents=True)
        (package / "__init__.py").touch()
        shutil.copy(processes.ROOT / "examples" / "broken.py", package)
        words = "audit", "mylib.broken:build", "--baseline", "tests/known.json", "--update-baseline"
        processes.command(*words, cwd=tmp_path, path=[package.parent])
        texts.append((tmp_path / "tests" / "known.json").read_text())
    assert texts[0] == texts[1] and '"mylib/broken.py"' in texts[0]


@pytest.mark.fresh
@pytest.mark.modes("off")
@pytest.mark.parametrize("way", ["spawn", "fork", "subprocess", "pool"])
def test_a_scripts_child_processes_are_watched(way):
    report = json.loads(processes.command("audit", "--json", SCRIPTS / "children.py", way, status=1).stdout)
    assert [each["function"] for each in report["breaks"]] == ["branching"] and report["graph_count"] == 2


@pytest.mark.fresh
@pytest.mark.modes("off")
def test_a_script_that_dies_of_fullgraph_fails_with_its_break():
    shown = processes.command("audit", SCRIPTS / "children.py", "fullgraph", status=1).stdout
    assert "a compiled call raised" in shown and "if x.sum() > 0" in shown


@pytest.mark.models
def test_a_llama_whose_layers_are_compiled_one_by_one_fails_in_generate():
    model = runpy.run_path(str(processes.ROOT / "examples" / "library" / "test_compiles.py"))["tiny_llama"]()
    for layer in model.model.layers:
        layer.compile(backend="eager")
    with watch() as report:
        model.generate(torch.ones(1, 4, dtype=torch.long), max_new_tokens=2, pad_token_id=0)
    assert not report.ok and any("limit" in each.reason for each in report.fallbacks)
