"""Compiled code gives the eager run's paths and counts, however its ranges are opened and closed."""

import contextlib
import io
import sys

import pytest
import torch
from torch._dynamo import graph_break
from torch.utils.checkpoint import checkpoint

import compat_nvtx
from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import annotate_modules, range_pop, range_push, timing
from compat_nvtx.listeners.open_ranges.calls import current
from support.counted import assert_as_eager, compiled, counts_of, take_counts
from support.versions import inner_ranges, needs

pytestmark = [pytest.mark.modes("timed"), inner_ranges]
SHAPES = {}


def shape(function):
    SHAPES[function.__name__] = function
    return function


def leaf(x):
    with R("leaf"):
        return x @ x


@shape
def push_inside_with(x):
    with R("outer"):
        range_push("inner")
        x = leaf(x)
        graph_break()
        x = leaf(x)
        graph_break()
        x = leaf(x)
        range_pop()
        return leaf(x)


@shape
def alternating(x):
    range_push("a")
    with R("b"):
        range_push("c")
        with R("d"):
            range_push("e")
            x = leaf(x)
            graph_break()
            x = leaf(x)
            range_pop()
        x = leaf(x)
        range_pop()
    x = leaf(x)
    range_pop()
    return leaf(x)


def opens(x):
    range_push("helper's")
    x = leaf(x)
    graph_break()
    return leaf(x)


@shape
def pushed_by_a_helper_that_breaks(x):
    with R("outer"):
        x = leaf(opens(leaf(x)))
        range_pop()
        return leaf(x)


@torch.compiler.disable
def closes(x):
    x = leaf(x)
    range_pop()
    return leaf(x)


@shape
def popped_by_eager_code(x):
    with R("outer"):
        range_push("inner")
        return leaf(closes(leaf(x)))


@shape
def push_outlives_its_with(x):
    with R("outer"):
        range_push("inner")
        x = leaf(x)
        graph_break()
        x = leaf(x)
    x = leaf(x)
    graph_break()
    x = leaf(x)
    range_pop()
    return x


@shape
def branch_on_a_tensor(x):
    with R("outer"):
        range_push("inner")
        x = leaf(x)
        if x.sum() > 0:
            x = leaf(x)
        range_pop()
    return x


KEPT = R("kept")


@shape
def nested_in_itself(x):
    with KEPT, KEPT:
        x = leaf(x)
        graph_break()
        x = leaf(x)
    with KEPT:
        return leaf(x)


@shape
def a_local_entered_again(x):
    local = R("local")
    with local:
        x = leaf(x)
        graph_break()
        x = leaf(x)
    with local:
        return leaf(x)


@shape
def entered_by_hand(x):
    opened = R("by hand")
    opened.__enter__()
    x = leaf(x)
    opened.__exit__(None, None, None)
    return leaf(x)


@shape
def entered_by_hand_across_a_break(x):
    with R("outer"):
        opened = R("by hand")
        opened.__enter__()
        x = leaf(x)
        graph_break()
        x = leaf(x)
        opened.__exit__(None, None, None)
        return leaf(x)


@shape
def exit_stack(x):
    with contextlib.ExitStack() as ranges:
        ranges.enter_context(R("first"))
        x = leaf(x)
        ranges.enter_context(KEPT)
        x = leaf(x)
    return leaf(x)


@shape
def exit_stack_around_a_break(x):
    with contextlib.ExitStack() as ranges:
        ranges.enter_context(R("first"))
        x = leaf(x)
        graph_break()
        x = leaf(x)
    return leaf(x)


@shape
def decorated_in_place(x):
    return R("builtin")(torch.mm)(x, R(leaf, color="red")(x))


@contextlib.contextmanager
@R("set-up")
def managed():
    yield


def test_a_decorated_context_manager_does_not_adopt_the_body():
    def model(x):
        with managed():
            return leaf(x)

    assert "leaf" in counts_of(model) and "leaf" in counts_of(compiled(model))


@shape
def no_op_in_the_frame(x):
    with R("empty"):
        return x


@pytest.mark.parametrize("backend", ["eager", "inductor"])
@pytest.mark.parametrize("name", SHAPES)
def test_the_eager_runs_paths_and_counts(name, backend):
    assert_as_eager(SHAPES[name], *[(torch.eye(2),)] * 2, backend=backend)


def test_an_error_after_a_break_leaves_the_pushes_in_balance():
    def model(x):
        with R("outer"):
            range_push("inner")
            x = leaf(x)
            graph_break()
            return torch.linalg.cholesky(x - 2)

    with pytest.raises(RuntimeError, match="positive-definite"):
        compiled(model, "eager")(torch.eye(2))
    assert range_pop() == 0 and "after" in counts_of(R("after")(leaf))


class Open(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        range_push("forward")
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        range_pop()
        return grad


class Close(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        range_pop()
        return x.view_as(x)

    @staticmethod
    def backward(ctx, grad):
        range_push("by hand")
        return grad


def test_pushes_in_autograd_functions(warned):
    def model(x):
        x = Open.apply(x @ x)
        return leaf(Close.apply(leaf(x)))

    compiled(model, fullgraph=True)(torch.eye(2, requires_grad=True)).sum().backward()
    forward = {path: count for path, count in take_counts().items() if "(backward)" not in path}
    assert forward == {"forward": 1, "forward/leaf": 1, "leaf": 1}
    (warning,) = warned()
    assert "backward function" in warning and range_pop() == 0


@pytest.mark.parametrize("unbalanced", [lambda: range_push("branch"), range_pop])
def test_branches_that_leave_ranges_unbalanced(unbalanced, warned):
    def branch(x):
        unbalanced()
        return x @ x

    def model(x):
        range_push("outer")
        x = torch.cond(x.sum() > 0, branch, branch, (x,))
        if unbalanced is not range_pop:
            range_pop()
        return leaf(x)

    found = counts_of(compiled(model, fullgraph=True))
    assert (found["outer"], found["leaf"], range_push("probe"), range_pop()) == (1, 1, 0, 0) and len(
        warned()
    ) == 1


def test_a_pop_of_a_range_that_is_not_the_innermost(warned):
    def pops(x):
        x = leaf(x)
        range_pop()
        return x

    range_push("first")
    with R("second"):
        compiled(pops)(torch.eye(2))
    assert "second/first" not in take_counts() and len(warned()) == 1


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_each_backward_pass_is_a_call(backend):
    x = torch.eye(2, requires_grad=True)
    with torch._functorch.config.patch(donated_buffer=False):
        loss = compiled(push_inside_with, backend)(x).sum()
        for _ in range(2):
            loss.backward(retain_graph=True)
        torch.autograd.grad(loss, x)
    found = take_counts()
    assert found["outer (backward)"] == found["outer (backward)/inner (backward)"] == 3


def interrupt_at_each_call(function):
    """Python raises KeyboardInterrupt where a function starts or a native one returns. Try each of ours."""
    package, number = compat_nvtx.__path__[0], 0

    def interrupt(frame, event, argument):
        nonlocal left
        if event in ("call", "c_return") and frame.f_code.co_filename.startswith(package):
            left -= 1
            if left == 0:
                raise KeyboardInterrupt

    while True:
        left = number = number + 1
        sys.setprofile(interrupt)
        try:
            function(torch.eye(2))
            return number
        except KeyboardInterrupt:
            assert not current.thread.open, f"a range stayed open after interrupt {number}"
        finally:
            sys.setprofile(None)


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_ctrl_c_in_compiled_code_leaves_nothing_open(backend):
    def model(x):
        with R("outer"):
            return leaf(leaf(x))

    function = compiled(model, backend)
    expected = counts_of(function)
    assert interrupt_at_each_call(function) > 20 and counts_of(function) == expected


def test_ctrl_c_in_an_annotated_module_leaves_nothing_open():
    model = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Tanh()))
    with annotate_modules(model):
        assert interrupt_at_each_call(model) > 10


def test_a_with_whose_exit_ctrl_c_has_skipped_is_closed_by_the_next_one_out():
    with pytest.raises(KeyboardInterrupt), R("outer"):
        R("inner").__enter__()
        raise KeyboardInterrupt
    assert take_counts() == {"outer": 1, "outer/inner": 1}


def test_timing_calls_in_compiled_code():
    file = io.StringIO()

    def model(x):
        timing.reset()
        x = leaf(x)
        timing.print_report(file=file)
        return x

    function = compiled(model, fullgraph=True)
    assert (
        counts_of(function, *[(torch.eye(2),)] * 2) == {"leaf": 1} and file.getvalue().count("\nleaf ") == 2
    )


@needs("torch>=2.13", "earlier releases do not compile a tensor's hook in this way")
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_a_range_in_a_compiled_hook_has_each_calls_name(backend, is_checkpointed):
    def model(x, step):
        def hook(gradient):
            with R("hook {}", step):
                return gradient @ gradient

        def block(x):
            with R("outer"):
                y = x @ x
                with R("registering"):
                    y.register_hook(hook)
                return (y @ y).sum()

        return checkpoint(block, x, use_reentrant=False) if is_checkpointed else block(x)

    function, x = compiled(model, backend, fullgraph=True), torch.full((2, 2), 0.5, requires_grad=True)
    for step in ("a", "b"):
        expected = torch.autograd.grad(model(x, step), x)
        take_counts()
        torch.testing.assert_close(torch.autograd.grad(function(x, step), x), expected)
        counts = take_counts()
        assert counts.pop("outer (recompute)", 0) == is_checkpointed
        assert counts == {
            "outer": 1,
            "outer (backward)": 1,
            f"hook {step} (backward)": 1,
        }
