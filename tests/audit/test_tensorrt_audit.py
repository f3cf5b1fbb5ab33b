"""The audit's table of engines, from the real partitioner."""

import json

import pytest
import torch
from torch import nn

import compat_nvtx
from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx.audit import AuditError, audit
from compat_nvtx.audit.baseline import write_baseline
from compat_nvtx.audit.report import report_from_dict
from compat_nvtx.cli import main
from compat_nvtx.environment import TORCH
from support import processes, tensorrt
from support.engines import TOKENS, Bare, Gate, Split
from support.program_files import copy_program, programs_beside
from support.versions import needs

pytestmark = [*tensorrt.MARKS, pytest.mark.usefixtures("torch_tensorrt"), pytest.mark.modes("on", "off")]
PROGRAMS = programs_beside(__file__)
needs_ranges = pytest.mark.modes("on")


def audited(model, baseline=None, breaks_only=False, **options):
    with torch.no_grad():
        return audit(
            model,
            TOKENS,
            backend="torch_tensorrt",
            options=options,
            baseline=baseline,
            breaks_only=breaks_only,
        )


def rows(report):
    return {
        row.name: (row.engines, row.ops_in_engines, {each.op: each.reason for each in row.outside})
        for row in report.tensorrt.rows
    }


@needs_ranges
@pytest.mark.parametrize("use_fast_partitioner", [True, False])
def test_by_range(use_fast_partitioner, capsys):
    report = audited(Split(), use_fast_partitioner=use_fast_partitioner)
    assert list(rows(report).items()) == [
        ("body/a", ((1,), 6, {})),
        ("body/b", ((1,), 1, {})),
        ("body/gate", ((), 0, {"aten.lgamma.default": "no converter"})),
        ("body/c", ((2,), 6, {})),
        ("head", ((2,), 1, {"aten.lgamma.default": "no converter", "aten.relu.default": "min_block_size"})),
    ]
    assert report.ok and "TensorRT engines: 2, ops in them: 14, ops left to PyTorch: 3" in str(report)
    lines = [" ".join(line.split()) for line in str(report).splitlines()]
    assert lines[-2:] == ["head 2 1 2 no converter: aten.lgamma.default", "min_block_size: aten.relu.default"]
    assert rows(report_from_dict(json.loads(json.dumps(report.to_dict())))) == rows(report)
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("breaks", [False, True])
def test_by_module(breaks):
    report = audited(Bare(breaks), min_block_size=1)
    assert report.tensorrt.rows_by == "module"
    assert {name: row[1:] for name, row in rows(report).items()} == {
        "layers.0.0": (1, {}),
        "layers.0.1": (1, {}),
        "layers.1.act": (1, {}),
        "layers.1": (0, {"aten.lgamma.default": "no converter"}),
        "(the model)": (1, {}),
    }
    assert ("Ranges are off" in str(report)) == (compat_nvtx.IMPLEMENTATION != "live")


@needs_ranges
def test_by_module_while_another_model_of_its_kind_is_annotated():
    alone = rows(audited(Bare(), min_block_size=1))
    other = Bare()
    with compat_nvtx.annotate_modules(other):
        assert rows(audited(Bare(), min_block_size=1)) == alone


def test_modules_behind_a_decorator_with_odd_names_and_breaks():
    class Inner(nn.Module):
        def forward(self, x):
            torch._dynamo.graph_break()
            return x.sin()

    def passed_on(function):
        return lambda *args, **kwargs: function(*args, **kwargs)

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.parts = nn.ModuleDict({"a-b c": nn.Tanh(), "inner": Inner()})

        @passed_on
        def forward(self, x):
            return self.parts["a-b c"](x)

    model = Model()
    assert rows(audited(model)).keys() == {"parts.a-b c"}
    assert rows(audited(nn.Sequential(model.parts["inner"]))).keys() == {"0"}


@needs_ranges
def test_a_range_around_a_call_that_breaks():
    def model(x):
        with R("top"):
            return gate(x)

    gate = Gate(breaks=True)
    with R("around the audit"):
        assert rows(audited(model)).keys() == {"top"}


@needs_ranges
def test_names_that_are_known_only_when_it_runs():
    def step(x, number):
        with R("step {}", number):
            return model(x)

    with compat_nvtx.annotate_modules(model := Bare()), torch.no_grad():
        report = audit(step, (TOKENS, 7), backend="torch_tensorrt")
    assert "step 7/layers.1/layers.1.act" in rows(report)


@pytest.mark.parametrize(
    "op", ["aten.tanh.default", "torch.ops.aten.tanh.default", torch.ops.aten.tanh.default]
)
def test_the_users_own_list(op):
    report = audited(Bare(), min_block_size=1, torch_executed_ops=[op])
    assert rows(report)["layers.0.0"] == ((), 0, {"aten.tanh.default": "torch_executed_ops"})


@needs("torch>=2.15", "older releases ignore the option")
def test_the_users_list_of_modules():
    report = audited(Bare(), min_block_size=1, torch_executed_modules="torch.nn.modules.activation.Tanh")
    assert rows(report)["layers.0.0"] == ((), 0, {"aten.tanh.default": "torch_executed_modules"})


def test_a_converter_that_declines_and_a_graph_with_no_engine():
    report = audited(lambda x: x.to(torch.int16))
    assert rows(report) == {
        "(the model)": ((), 0, {"aten._to_copy.default": "no converter for these arguments"})
    }
    assert (report.tensorrt.engines, report.tensorrt.ops_outside_engines) == (0, 1)


def test_a_long_table_is_folded_but_not_the_report():
    model = nn.Sequential(nn.Sequential(*(nn.Tanh() for _ in range(50))), Bare())
    report = audited(model)
    assert len(report.tensorrt.rows) == 55 and len(str(report).splitlines()) < 15
    assert ["0.*", "1", "50", "0"] in [line.split() for line in str(report).splitlines()]


def test_precisions_reach_the_compiler(torch_tensorrt, monkeypatch):
    partitioning, seen = torch_tensorrt.dynamo.partitioning, []
    registry, original = torch_tensorrt.dynamo.conversion.DYNAMO_CONVERTERS, partitioning.fast_partition
    spy = lambda *args, **kwargs: (seen.append(registry.compilation_settings), original(*args, **kwargs))[1]  # noqa: E731
    monkeypatch.setattr(partitioning, "fast_partition", spy)
    report = audited(Split(), enabled_precisions="fp16,float32")
    if TORCH < (2, 13):
        assert seen[0].enabled_precisions == {torch_tensorrt.dtype.f16, torch_tensorrt.dtype.f32}
    else:
        assert "has no option enabled_precisions" in report.warnings[0]
        audited(Split(), autocast_low_precision_type="bf16")
        assert seen[-1].autocast_low_precision_type is torch.bfloat16


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"min_blok_size": 1}, "did you mean min_block_size"),
        ({"min_block_size": "one"}, "must be a whole number"),
        ({"torch_executed_ops": "aten.relu"}, "as in aten.relu.default"),
        ({"torch_executed_ops": [torch.ops.aten.relu]}, "as in aten.relu.default"),
        ({"enabled_precisions" if TORCH < (2, 13) else "autocast_low_precision_type": "fp7"}, "no precision"),
        ({"dryrun": False}, "builds no engine"),
    ],
)
def test_bad_options(options, complaint):
    with pytest.raises(AuditError, match=complaint):
        audited(Split(), **options)


def test_a_baseline_fails_when_engines_or_ops_outside_rise(tmp_path):
    path = tmp_path / "base.json"
    write_baseline(path, audited(Split()))
    assert json.loads(path.read_text())["version"] == 3 and audited(Split(), path).ok
    assert audited(Split(), path, min_block_size=1).problems == ["engines rose from 2 to 3"]
    assert audited(Split(), path, min_block_size=8).problems == [
        "ops outside engines rose from 3 to 17",
        "no TensorRT engine was made",
    ]
    assert audited(Split(), path, breaks_only=True, min_block_size=1).ok
    without_engines = audited(Split(), path, breaks_only=True, min_block_size=8)
    assert without_engines.problems == ["no TensorRT engine was made"]
    assert "engines were not judged" in audit(Split(), TOKENS, baseline=path).warnings[0]


@pytest.mark.fresh
@needs_ranges
def test_the_command_shows_ranges_while_the_switch_is_off(tmp_path, monkeypatch, capfd):
    copy_program(PROGRAMS / "split_model.py", tmp_path, "model.py")
    monkeypatch.syspath_prepend(processes.TESTS)
    monkeypatch.setenv("PYTHONPATH", str(processes.TESTS), prepend=":")
    monkeypatch.setenv("ENABLE_NVTX_DECORATOR", "0")
    monkeypatch.setenv("COMPAT_NVTX_TIMING", "0")
    arguments = ["--backend", "torch_tensorrt", "--option", "min_block_size=1", f"{tmp_path}/model.py:build"]
    assert main(["audit", *arguments, "--json", "--option", "torch_executed_ops=aten.abs.default"]) == 0
    report = report_from_dict(json.loads(capfd.readouterr().out))
    assert report.implementation != "live" and report.warnings == ()
    assert rows(report)["body/b"] == ((), 0, {"aten.abs.default": "torch_executed_ops"})
    assert rows(report)["head"][0] == (3,)


@needs_ranges
def test_the_route_of_export():
    report = audited(Split(), ir="dynamo")
    assert report.ok and report.tensorrt.engines == 2 and rows(report)["body/gate"][0] == ()


def test_the_route_of_export_by_module_and_for_a_model_that_does_not_export():
    assert "layers.1.act" in rows(audited(Bare(), ir="dynamo", min_block_size=1))
    report = audited(lambda x: x + 1 if x.sum() > 0 else x, ir="dynamo")
    assert "non-strict export failed" in report.problems
    with pytest.raises(AuditError, match="must be torch_compile or dynamo"):
        audited(Bare(), ir="ts")


@pytest.mark.parametrize("ir", ["torch_compile", "dynamo"])
def test_no_engine_fails_and_so_does_an_op_outside_if_all_are_required(ir):
    assert audited(Split(), ir=ir, min_block_size=99).problems == ["no TensorRT engine was made"]
    (problem,) = audited(Split(), ir=ir, require_full_compilation=True).problems
    assert problem == "ops outside engines, despite require_full_compilation: 2"
    assert audited(nn.Tanh(), ir=ir, require_full_compilation=True).ok
