"""The audit's verdicts and findings, from Python."""

import copy
import functools
import json
import random

import nvtx
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import compat_nvtx
from compat_nvtx.audit import AuditError, assert_no_graph_breaks, audit
from compat_nvtx.audit.report import report_from_dict
from support import audited
from support.audited import X, line_of
from support.observe import observe
from support.versions import needs

pytestmark = pytest.mark.modes("on", "off")


def only_break(report, marker, cause):
    assert not report.ok
    assert [(each.filename, each.lineno, each.cause) for each in report.breaks] == [
        (audited.__file__, line_of(marker), cause)
    ], report
    assert report.breaks[0].reason
    return report.breaks[0]


def settings():
    return {name: repr(getattr(torch._dynamo.config, name, None)) for name in torch._dynamo.config._config}


def test_a_clean_model():
    report = assert_no_graph_breaks(audited.clean, (X,))
    assert (report.graph_count, report.captured_ops, report.eager_ops, report.explain_break_count) == (
        1,
        3,
        0,
        0,
    )
    assert str(report).startswith("PASS") and not report.warnings


def test_torchs_range_is_named_with_its_replacement():
    report = audit(audited.torch_range, X)
    found = only_break(report, "torch range", "profiling")
    assert found.replacement.startswith("with NVTXRangeDecorator('a'):")
    assert found.function == "torch_range" and found.source.startswith("with torch.cuda")
    assert report.captured_ops + report.eager_ops == 3 and report.eager_ops >= 1
    assert report.explain_break_count == 0
    for fallback in report.fallbacks:
        given_up, _, at_the_break = fallback.reason.partition("; the break: ")
        assert given_up != at_the_break
    with pytest.raises(AssertionError, match=rf"audited.py:{found.lineno}, in torch_range"):
        assert_no_graph_breaks(audited.torch_range, X)


@pytest.mark.parametrize(
    ("model", "marker", "replacement"),
    [
        (audited.nvtx_range, "nvtx range", "with NVTXRangeDecorator('a', color='red'):"),
        (audited.torch_decorator, "torch decorator", "@NVTXRangeDecorator('helper')"),
        (audited.home_made, "home made", "with NVTXRangeDecorator('a'):"),
        (audited.timer, "timer", "with NVTXRangeDecorator('timer'):"),
        (audited.hooked(), "hook", "compat_nvtx.range_push(names[id(module)])"),
    ],
)
def test_other_profiling_code(model, marker, replacement):
    assert only_break(audit(model, X), marker, "profiling").replacement.startswith(replacement)


def test_a_no_op_context_around_a_break():
    report = audit(audited.no_op_context, X)
    assert {each.lineno: each.cause for each in report.breaks}.get(line_of("no-op context")) == "profiling", (
        report
    )
    assert (report.graph_count, report.explain_break_count, report.eager_ops) == (0, -1, 2)
    assert [each.function for each in report.fallbacks] == ["no_op_context"]
    assert "nothing compiled" in str(report)


@pytest.mark.parametrize(
    ("model", "marker"),
    [
        (audited.break_first, "break first"),
        (audited.Deep(), "block"),
        (audited.branch_in_loop, "branch in loop"),
    ],
)
def test_a_break_of_the_models_own_is_one_finding(model, marker):
    assert only_break(audit(model, X), marker, "model").replacement is None


def test_the_model_is_blamed_and_not_our_range():
    assert only_break(audit(audited.item_in_range, X), "item", "model").range == "outer/inner"


def test_a_kept_range_is_not_blamed():
    report = audit(audited.kept, X)
    assert ([each.cause for each in report.breaks], report.fallbacks, report.graph_count) == (
        ["model"],
        (),
        2,
    )


def test_the_nvtx_decorator_is_clean_with_a_warning():
    report = audit(audited.nvtx_decorator, X)
    (warning,) = report.warnings
    assert report.ok and f":{line_of('nvtx decorator')}:" in warning and "profiler is attached" in warning


def test_an_f_string_name():
    report = audit(audited.f_string, (X, 0), more_inputs=[(X, 1), ((X,), {"step": 2}), {"x": X, "step": 3}])
    assert report.calls == 4
    for found in (report.recompiles[0], *report.breaks):
        assert (found.lineno, found.cause) == (line_of("f-string"), "profiling")
        assert found.replacement.startswith("with NVTXRangeDecorator('step {}', step):")


def test_recompiles_and_their_limit():
    few, many = (
        audit(audited.specialised, (X, ""), more_inputs=[(X, "a" * n) for n in range(1, end)])
        for end in (2, 11)
    )
    (again,) = few.recompiles
    assert few.ok and again.cause == "model" and "mode" in again.guard
    assert not many.ok and "limit" in many.fallbacks[0].reason


def test_a_limit_of_recompiles():
    calls = {"args": (X, ""), "more_inputs": [(X, "a"), (X, "aa")]}
    assert audit(audited.specialised, **calls, max_recompiles=2).ok
    with pytest.raises(AssertionError, match="recompiles: 2, over the limit of 1"):
        assert_no_graph_breaks(audited.specialised, **calls, max_recompiles=1)
    steady = audit(audited.clean, X, max_recompiles=5)
    assert steady.ok and steady.calls == 2


def passed_on(function):
    def wrapper(*args, **kwargs):
        audited.clean(X)
        return function(*args, **kwargs)

    return wrapper


def with_its_signature(function):
    return functools.wraps(function)(lambda x, mode: function(x, mode))


class AsAClass:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def with_a_helper(helper):
    def own(x, mode, **kwargs):
        return helper(x) + len(mode)

    return own


class Decorated(nn.Module):
    @passed_on
    @torch.no_grad()
    def forward(self, x, mode):
        return x + len(mode)


@pytest.mark.parametrize(
    ("model", "function"),
    [
        (torch.no_grad()(audited.specialised), "specialised"),
        (passed_on(passed_on(audited.specialised)), "specialised"),
        (compat_nvtx.NVTXRangeDecorator("a")(audited.specialised), "specialised"),
        (with_its_signature(audited.specialised), "specialised"),
        (AsAClass(audited.specialised), "specialised"),
        (with_a_helper(audited.clean), "with_a_helper.own"),
        (Decorated(), "Decorated.forward"),
    ],
)
def test_a_recompile_is_blamed_on_the_function_inside_the_decorators(model, function):
    (again,) = audit(model, (X, ""), more_inputs=[(X, "a")]).recompiles
    assert again.function == function


@needs("torch>=2.8", "older releases give no hints")
@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (audited.branch, "torch.cond"),
        (audited.branch_in_loop, "torch.cond"),
        (audited.break_first, "reorderable_logging_functions"),
    ],
)
def test_torchs_hint_is_passed_on(model, advice):
    report = audit(model, X)
    assert any(advice in hint for hint in report.breaks[0].hints) and advice in str(report)
    assert "report an issue" not in str(report) and not audit(audited.torch_range, X).breaks[0].hints


@pytest.mark.skipif(not hasattr(torch._C, "_nvtx"), reason="needs a CUDA build of torch")
def test_torchs_native_bindings_are_profiling_code():
    found = [(each.cause, each.replacement) for each in audit(audited.native, X).breaks]
    assert found == [("profiling", "compat_nvtx.range_push('a')"), ("profiling", "compat_nvtx.range_pop()")]


@pytest.mark.parametrize(
    "model", [audited.item_in_range, audited.Deep(), audited.no_op_context, audited.nvtx_range]
)
def test_watching_changes_nothing(model):
    report, unwatched = audit(model, X), observe(lambda: (model, [(X,)]))
    assert (report.graph_count, report.captured_ops) == (
        len(unwatched.graphs),
        sum(map(len, unwatched.graphs)),
    )
    assert report.explain_break_count == torch._dynamo.explain(model)(X).graph_break_count


@pytest.mark.parametrize("as_function", [False, True])
def test_everything_is_left_as_it_was(as_function):
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout())
    model[0].weight.grad = torch.ones(2, 2)
    before, x = copy.deepcopy(model.state_dict()), torch.rand(4, 2)
    state = torch.get_rng_state(), random.getstate(), x.clone()
    hook, config = torch._dynamo.convert_frame._compile, settings()

    def train(x):
        model(x.add_(random.random())).sum().backward()
        model[0].bias.data.zero_()

    audit(train if as_function else model, x)
    assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model[0].bias.grad is None and torch.equal(model[0].weight.grad, torch.ones(2, 2))
    assert (
        torch.equal(torch.get_rng_state(), state[0])
        and random.getstate() == state[1]
        and torch.equal(x, state[2])
    )
    assert (torch._dynamo.convert_frame._compile, settings()) == (hook, config)


def test_under_the_users_profiler_eager_ops_are_unknown():
    with torch.profiler.profile() as profile:
        report = audit(audited.clean, X)
    assert report.ok and report.eager_ops is None and "not counted" in report.warnings[0]
    assert "aten::sin" in {event.name for event in profile.events()}


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"model": 3}, "callable"),
        ({"args": {"x": X}}, "args must be a tuple"),
        ({"args": (torch.ones(2, 3),)}, "fails eagerly too"),
        ({"backend": "no such backend"}, "no such backend"),
        ({"max_recompiles": -1}, "whole number from 0"),
        ({"options": ["a"]}, "options must be a dict"),
        ({"baseline": "missing.json"}, "missing.json does not exist"),
    ],
)
def test_bad_input(arguments, complaint):
    with pytest.raises(AuditError, match=complaint):
        audit(**{"model": audited.clean, "args": (X,), **arguments})


def test_users_text_stays_text_and_json_round_trips():
    def model(x):
        with compat_nvtx.NVTXRangeDecorator("<b>\x1b[31m\n"):
            print(end="")
        return x + 1

    report = audit(model, X)
    assert "\x1b" not in str(report) and "<b>" not in report._repr_html_()
    assert report_from_dict(json.loads(json.dumps(report.to_dict()))) == report


@pytest.mark.parametrize("model", [audited.torch_range, audited.nvtx_range, audited.torch_markers])
def test_patch_nvtx_cures_it_after_dynamo_ran_and_can_be_removed(model, pushed):
    originals = torch.cuda.nvtx.range, nvtx.annotate
    assert not audit(model, X).ok
    with compat_nvtx.patch_nvtx():
        compat_nvtx.patch_nvtx().remove()
        assert audit(model, X).ok and audit(audited.clean, X).ok
        pushed.clear()
        model(X)
        assert pushed == (["a"] if compat_nvtx.IMPLEMENTATION == "live" else [])
    assert (torch.cuda.nvtx.range, nvtx.annotate) == originals
    assert not audit(model, X).ok


@needs("torch>=2.16", "it has no mark_kernels")
def test_torchs_marks_of_kernels_are_profiling_code():
    from torch.cuda.graph_annotations import mark_kernels

    def model(x):
        x = x.sin()
        with mark_kernels("scores"):
            return x @ x

    assert {each.cause for each in audit(model, X).breaks} == {"profiling"}
