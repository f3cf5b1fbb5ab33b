"""An eager backward pass has the ranges of a compiled one, and autograd's graph is as it was."""

import gc
import sys
import threading
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import annotate_modules, range_pop, range_push, timing
from compat_nvtx.internals import autograd, autograd_graph
from compat_nvtx.listeners.backward import forward_log
from compat_nvtx.listeners.open_ranges.calls import current
from support import emitted, processes
from support.autograd_threads import backward_on_autograds_thread
from support.counted import compiled, counts_of, take_counts
from support.events import paths
from support.program_files import programs_beside
from support.versions import inner_ranges, needs

PROGRAMS = programs_beside(__file__)
timed = pytest.mark.modes("timed")


def leaf():
    return torch.eye(2, requires_grad=True)


def backward_counts(found=None):
    found = take_counts() if found is None else found
    return {path.replace(" (backward)", ""): count for path, count in found.items() if "backward" in path}


def training(function):
    return lambda x: function(x).sum().backward()


@R("decorated")
def decorated(x):
    return x @ x


def model(x):
    with R("outer"):
        for _ in range(2):
            with R("loop"):
                x = x @ x
        x = decorated(x)
    range_push("pushed")
    x = x @ x
    range_pop()
    return x @ x


MODEL = {"outer": 1, "outer/loop": 2, "outer/decorated": 1, "pushed": 1}


@timed
@pytest.mark.parametrize("known_order", [True, False], ids=["one device", "several devices"])
def test_each_op_runs_in_its_range(known_order, monkeypatch):
    monkeypatch.setattr(autograd_graph, "runs_on_one_thread", lambda *_: known_order)
    loss = model(leaf()).sum()
    with torch.profiler.profile() as profile:
        loss.backward()
    ranges = sorted(
        (each for each in profile.events() if "(backward)" in each.name), key=lambda each: each.id
    )
    matmuls = [each.time_range.start for each in profile.events() if each.name == "aten::mm"]
    found = [
        "/".join(
            each.name.split()[0] for each in ranges if each.time_range.start <= start <= each.time_range.end
        )
        for start in sorted(matmuls)
    ]
    assert found[::2] == found[1::2] == ["", "pushed", "outer/decorated", "outer/loop", "outer/loop"]
    assert backward_counts() == MODEL


@timed
@inner_ranges
@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_the_same_tree_as_compiled(backend):
    step = R("step")(training(R("forward")(compiled(model, backend))))
    assert counts_of(step, (leaf(),)) == counts_of(R("step")(training(R("forward")(model))), (leaf(),))


class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        with R("in forward"):
            return x * x

    @staticmethod
    def backward(ctx, gradient):
        with R("in backward"):
            return 2 * gradient * ctx.saved_tensors[0]


def odd_shapes(make_range, x):
    with make_range("in place"):
        y = x * 2
        view = y[0]
        y.add_(1)
    with make_range("views"):
        view.mul_(3)
        found = {"parts": [*y.unbind()], "number": 1, "other": view + 1}
    with make_range("custom"):
        return Square.apply(found["parts"][0]) + found["other"]


def nodes_of(node):
    return node and (node.name(), [nodes_of(child) for child, _ in node.next_functions])


@timed
def test_in_place_ops_any_output_and_custom_functions():
    timing.stop()
    twin = odd_shapes(lambda _: torch.enable_grad(), bare := leaf())
    twin.sum().backward()
    timing.start()
    output = odd_shapes(R, x := leaf())
    output.sum().backward()
    assert nodes_of(output.grad_fn) == nodes_of(twin.grad_fn) and torch.equal(x.grad, bare.grad)
    assert backward_counts() == {"custom": 1, "custom/in backward": 1, "views": 1, "in place": 1}


@timed
def test_grad_runs_only_what_it_needs():
    x, weight = leaf(), leaf()
    with R("first"):
        middle = x @ x
    with R("second"):
        loss = (middle @ weight).sum()
    for inputs, expected in ((middle, ["second"]), (weight, ["second"]), (x, ["second", "first"])):
        torch.autograd.grad(loss, inputs, retain_graph=True)
        assert backward_counts() == dict.fromkeys(expected, 1)
    backward_on_autograds_thread(loss)
    assert backward_counts() == {"second": 1, "first": 1}


@timed
def test_retained_and_double_backward():
    x = leaf()
    with R("a"):
        loss = x.sin().sum()
    loss.backward(retain_graph=True)
    (gradient,) = torch.autograd.grad(loss, x, create_graph=True)
    assert_close(torch.autograd.grad(gradient.sum(), x)[0], -x.sin())
    assert take_counts() == {"a": 1, "a (backward)": 2, "a (backward) (backward)": 1}


@timed
@pytest.mark.parametrize("run", [torch.Tensor.backward, backward_on_autograds_thread])
def test_a_node_that_raises(run, pushed):
    with R("outer"), R("inner"):
        middle = leaf().sin()
        loss = middle.cos().sum()
    middle.register_hook(lambda _: 1 / 0)
    with pytest.raises((ZeroDivisionError, SystemError)):  # such a thread loses the error itself
        run(loss)
    timing.reset()
    for _ in range(20):  # until the same thread has run a pass again, and popped what it owed
        run(decorated(leaf()).sum())
    assert backward_counts() == {"decorated": 20}


def checkpointed(reentrant):
    def block(x):
        with R("block"):
            with R("first"):
                x = x @ x
            with R("second"):
                return (x @ x) @ x

    def run(x):
        with R("outer"):
            return checkpoint(block, x @ x, use_reentrant=reentrant)

    return run


@timed
@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize(
    "backend", [None, *(pytest.param(each, marks=inner_ranges) for each in ("aot_eager", "inductor"))]
)
def test_what_a_checkpoint_runs_again(reentrant, backend):
    function = compiled(checkpointed(reentrant), backend) if backend else checkpointed(reentrant)
    inside = ["block {0}", "block {0}/first {0}", "block {0}/second {0}"]
    expected = ["outer", *(f"outer/{path.replace(' {0}', '')}" for path in inside), "outer (backward)"]
    expected += [
        f"outer (backward)/{path.format(kind)}" for kind in ("(recompute)", "(backward)") for path in inside
    ]
    assert counts_of(training(function), (leaf(),)) == dict.fromkeys(expected, 1)


@timed
@inner_ranges
def test_a_checkpoint_around_compiled_code():
    inner = compiled(lambda x: decorated(x))
    found = counts_of(training(lambda x: checkpoint(inner, x, use_reentrant=False)), (leaf(),))
    assert found == {"decorated": 1, "decorated (recompute)": 1, "decorated (backward)": 1}


@timed
@inner_ranges
@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_model_that_is_partly_compiled_counts_nothing_twice(backend):
    eager_part = torch.compiler.disable(decorated)

    def partly(x):
        with R("outer"):
            return eager_part(x @ x) @ x

    assert counts_of(training(compiled(partly, backend)), (leaf(),)) == counts_of(training(partly), (leaf(),))


@timed
def test_a_forward_pass_on_another_thread(warned):
    losses = []
    (thread := threading.Thread(target=lambda: losses.append(model(leaf()).sum()))).start()
    thread.join()
    (thread := threading.Thread(target=losses[0].backward)).start()
    thread.join()
    assert backward_counts() == MODEL
    for name in ("one", "other"):
        (thread := threading.Thread(target=R(name)(lambda: losses.append(leaf().sum())))).start()
        thread.join()
    (thread := threading.Thread(target=losses[1].backward)).start()
    thread.join()
    assert backward_counts() == {} and "several threads" in warned()[0]


@timed
def test_replicas_on_threads_of_their_own_take_no_other_nodes_ranges(warned):
    def step():
        x, losses = leaf(), []
        threads = [threading.Thread(target=lambda: losses.append(model(x).sum())) for _ in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        with R("gather"):
            loss = torch.stack(losses).sum()
        loss.backward()

    def train():
        with R("earlier"):  # it has the same numbers as the nodes of a new thread
            loss = sum(leaf() for _ in range(20)).sum()
        loss.backward()
        for _ in range(3):
            step()

    (thread := threading.Thread(target=train)).start()
    thread.join()
    assert backward_counts() == {"earlier": 1, "gather": 3} and "several threads" in warned()[0]


@timed
def test_another_threads_ranges_are_not_taken_for_ours():
    def on_a_new_thread(function):
        (thread := threading.Thread(target=function)).start()
        thread.join()

    on_a_new_thread(lambda: model(leaf()))
    on_a_new_thread(lambda: leaf().sin().sum().backward())
    assert backward_counts() == {}


@timed
def test_gradients_in_a_hook_are_no_recomputation():
    (x := leaf()).register_hook(torch.enable_grad()(R("fresh")(lambda _: None)))
    x.sum().backward()
    assert take_counts() == {"fresh": 1}


@timed
@inner_ranges
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_around_a_graph_module(reentrant):
    module = torch.fx.experimental.proxy_tensor.make_fx(model)(leaf())
    found, eager = (
        counts_of(training(lambda x, each=each: checkpoint(each, x, use_reentrant=reentrant)), (leaf(),))
        for each in (module, model)
    )
    assert found == eager


@timed
def test_forward_passes_without_a_backward_leak_nothing(monkeypatch, warned):
    monkeypatch.setattr(forward_log, "MAX_INTERVALS", 100)
    first, saved = decorated(leaf()).sum(), weakref.ref(x := leaf() * 2)
    for _ in range(300):
        model(x)
    del x
    gc.collect()
    assert saved() is None and len(forward_log._by_thread[current.thread].intervals) <= 100
    first.backward()
    assert "more than 50 ranges" in warned()[0]


@timed
def test_with_nobody_listening_no_hook_is_set(monkeypatch):
    loss = model(leaf()).sum()
    timing.stop()
    monkeypatch.setattr(autograd_graph, "execution_order", None)
    loss.backward()
    assert backward_counts() == {}


@timed
@pytest.mark.parametrize(
    "wrapper",
    ["DDP", pytest.param("FSDP2", marks=needs("torch>=2.8", "this torch has no FSDP2 for the CPU"))],
)
def test_distributed_models(wrapper, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        layers = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 2)))
        with annotate_modules(layers):
            if wrapper == "DDP":
                wrapped = nn.parallel.DistributedDataParallel(layers)
            else:
                from torch.distributed.fsdp import fully_shard

                mesh = torch.distributed.init_device_mesh("cpu", (1,))
                *_, wrapped = (fully_shard(each, mesh=mesh) for each in (*layers, layers))
            found = counts_of(training(wrapped), (leaf(),), (leaf(),))
            del wrapped  # from torch 2.13, DDP can deadlock if it holds the last reference to a gloo group
    finally:
        torch.distributed.destroy_process_group()
    assert backward_counts(found) == {"0": 2, "1": 2, "1/1.0": 2}


STEP = PROGRAMS / "two_backward_passes.py"


@pytest.mark.fresh
@pytest.mark.emits
def test_a_profiler_sees_it_from_the_first_step_unless_it_is_turned_off():
    forward = ["with", "with/decorated"]
    backward = ["with (backward)", "with (backward)/decorated (backward)"]
    assert paths(emitted.record(STEP)) == (forward + backward) * 2
    assert paths(emitted.record(STEP, COMPAT_NVTX_BACKWARD="0")) == forward * 2
    assert "backward" not in processes.run(STEP, COMPAT_NVTX_TIMING="1", COMPAT_NVTX_BACKWARD="0").stderr


@timed
def test_a_lone_pass_leaves_nothing_that_gloos_threads_would_need_the_gil_for():
    stashed, x = [], leaf()
    x.register_hook(lambda _: stashed.extend(autograd._stashed()))
    with R("step"):
        model(x).sum().backward()
    assert stashed == [] and backward_counts() == {f"step/{path}": count for path, count in MODEL.items()}


def test_a_pass_that_shares_nothing_does_not_see_the_value_of_another_threads():
    seen, x = [], leaf()
    x.register_hook(lambda _: seen.append(autograd.shared_with_this_thread()))

    def other_pass():
        with autograd.shared_with_its_threads(None):
            torch.autograd.variable.Variable._execution_engine.run_backward(
                (x.sum(),), (torch.ones(()),), False, False, (), allow_unreachable=True, accumulate_grad=True
            )

    with autograd.shared_with_its_threads("first"):
        (thread := threading.Thread(target=other_pass)).start()
        thread.join()
        assert autograd.shared_with_this_thread() == "first"
    assert seen == [None]


def test_what_a_pass_gives_to_its_threads_is_released_exactly_once():
    outer, inner = object(), object()
    spare = [outer, inner] * 10  # so that a release too many fails the test, not the interpreter

    def references():
        return [sys.getrefcount(each) for each in spare[:2]]

    before = references()
    with autograd.shared_with_its_threads(outer):
        with autograd.shared_with_its_threads(inner):
            assert autograd.shared_with_this_thread() is inner
        assert autograd.shared_with_this_thread() is outer
    assert autograd.shared_with_this_thread() is None
    assert references() == before


@pytest.mark.fresh
def test_dynamo_is_offered_nothing_of_ours_where_compiled_code_calls_backward():
    timed, off = (
        processes.run(PROGRAMS / "compiled_call_of_backward.py", on=False, COMPAT_NVTX_TIMING=each).stdout
        for each in "10"
    )
    assert timed == off
