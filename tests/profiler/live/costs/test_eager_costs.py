"""FLOPs, bytes, memory and lines of eager ops, against arithmetic and ``FlopCounterMode``."""

import asyncio
import sys
import threading

import pytest
import torch
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode, register_flop_formula

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing
from compat_nvtx.profiler.live.costs import block, recording
from compat_nvtx.profiler.live.session import sessions
from compat_nvtx.profiler.live.snapshot import snapshot
from support.counted import table
from support.lines import text_of, texts_of
from support.versions import needs

pytestmark = pytest.mark.modes("timed")
MIB = 1 << 20
X = torch.ones(512, 512)
assert X.nbytes == MIB


@torch.library.custom_op("costs::mystery", mutates_args=())
def mystery(x: torch.Tensor) -> torch.Tensor:
    with R("inside"):
        return x @ x


@torch.library.custom_op("costs::counted", mutates_args=())
def counted(x: torch.Tensor, times: int, unused: int = 3) -> torch.Tensor:
    return x.repeat(times, 1)


counted.register_fake(lambda x, times, unused=3: x.repeat(times, 1))
register_flop_formula(torch.ops.costs.counted)(lambda x, times, out_shape: out_shape[0] * times)


@pytest.mark.parametrize(
    ("work", "moved"),
    [
        (lambda: X + X, 3 * MIB),
        (lambda: X * 2, 2 * MIB),
        (lambda: X + X[0], 2 * MIB + 2048),
        (lambda: X[:1].expand(512, 512).clone(), MIB + 2048),
        (lambda: X.double(), 3 * MIB),
        (lambda: X.T.contiguous(), 2 * MIB),
        (lambda: X.mul_(1), 2 * MIB),
        (lambda: X.fill_(1), MIB),
        (lambda: torch.zeros_like(X), MIB),
        (lambda: torch.abs(X, out=X), 2 * MIB),
        (lambda: torch.cat([X] * 40), 80 * MIB),
        (lambda: X.sum(), MIB + 4),
        (lambda: torch.select_copy(X, 0, 1), 2 * 2048),
        (lambda: X @ X, 3 * MIB),
        (lambda rows=torch.arange(4): functional.embedding(rows, X), 2 * 4 * 2048 + 32),  # noqa: B008
        (lambda rows=torch.arange(4): X.index_copy_(0, rows, X[4:8] * 1), 4 * 4 * 2048 + 32),  # noqa: B008
        (
            lambda: (
                X.view(-1),
                X.T,
                X[1],
                X.split(2),
                X.detach(),
                X.float(),
                X.reshape(2, -1),
                torch.empty(9),
            ),
            0,
        ),
    ],
)
def test_bytes_agree_with_arithmetic(work, moved, measure):
    row = measure(R("work")(work))["work"]
    assert row.bytes_moved == moved == sum(each.bytes_moved for each in row.kernels)
    assert bool(row.kernels) == bool(moved)


@pytest.mark.parametrize("autocast", [False, True])
def test_flops_are_torchs_own_count_forward_and_backward(autocast, measure):
    layers = (
        torch.nn.Conv2d(4, 8, 3, stride=2),
        torch.nn.ConvTranspose2d(8, 4, 2),
        torch.nn.Linear(8, 5),
    )

    @R("step")
    def step():
        with R("forward"), torch.autocast("cpu", enabled=autocast):
            x = torch.nn.Sequential(*layers)(torch.ones(2, 4, 16, 16))
            x = functional.interpolate(x, scale_factor=2, mode="bilinear")
            x = torch.einsum("bchw,bdhw->bcd", x, x)
        x.sum().backward()

    with FlopCounterMode(display=False) as counter:
        step()
    rows = measure(step)
    assert rows["step"].flops == counter.get_total_flops() > 0
    assert rows["step"].flops == rows["step/forward"].flops + rows["step/forward (backward)"].flops
    assert {each.dtypes[0] for each in rows["step/forward"].kernels if each.flops} == {
        "bfloat16" if autocast else "float32"
    }


@needs("torch>=2.6", "earlier releases lose the formulas that users register")
def test_an_op_with_no_formula_is_unknown_and_the_table_has_a_lower_bound(measure):
    @R("outer")
    def work():
        with R("custom"):
            mystery(X)
        with R("registered"):
            counted(X, 2)
        with R("transform"):
            torch.fft.rfft(X)
        X @ X

    rows = measure(work)
    assert {path: row.flops for path, row in rows.items()} == {
        **dict.fromkeys(["outer", "outer/custom", "outer/custom/inside", "outer/transform"]),
        "outer/registered": 2048,
    }
    assert rows["outer"].measured.known_flops == 2048 + 2 * 512**3
    text = table()
    assert ">=268 M" in text and "FLOPs of costs::mystery, aten::_fft_r2c are not known" in text


def test_an_op_that_a_checkpoint_stops_early_counts_for_nothing(measure):
    layers, x = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)), torch.ones(8, 8)
    step = R("step")(lambda: checkpoint(layers, x, use_reentrant=False).sum().backward())
    with FlopCounterMode(display=False) as counter:
        step()
    assert measure(step)["step"].flops == counter.get_total_flops()


def chain(x):
    for _ in range(12):
        x = x.sin()
    return x


def batched_gradients(x):
    leaf = x[0].detach().requires_grad_()
    return torch.autograd.grad(chain(leaf), leaf, x, is_grads_batched=True)


@pytest.mark.parametrize(
    "transformed",
    [
        torch.vmap(chain),
        torch.vmap(R("inner")(chain)),
        lambda x: torch.func.jvp(chain, (x,), (x,)),
        torch.func.functionalize(chain),
        batched_gradients,
        torch.compile(torch.vmap(chain), backend="eager"),
    ],
    ids=["vmap", "a range inside", "jvp", "functionalize", "batched gradients", "compiled"],
)
def test_a_transform_keeps_no_activation_and_has_unknown_flops(transformed, measure):
    x = torch.ones(64, 1024)

    def work():
        R("transformed")(transformed)(x)
        R("after")(torch.mm)(X, X.T)

    rows = measure(work)
    assert rows["transformed"].peak_bytes <= 7 * x.nbytes and rows["transformed"].kept_bytes <= 2 * x.nbytes
    assert [path for path, row in rows.items() if row.flops is not None] == ["after"]


def test_a_measurement_that_begins_inside_a_transform_keeps_no_activation():
    @torch.vmap
    def work(x):
        with timing.costs(), R("inner"):
            return chain(x)

    work(x := torch.ones(64, 1024))
    (row,) = timing.report()
    assert row.flops is None and row.peak_bytes <= 2 * x.nbytes


def test_a_function_of_the_users_may_have_the_name_of_one_of_torchs(measure):
    def swap_tensors():
        return X @ X.T

    assert measure(R("work")(swap_tensors))["work"].flops > 0


@pytest.mark.parametrize("was_on", [False, True])
@pytest.mark.parametrize("switch", [timing.start, timing.stop, None])
@pytest.mark.parametrize("measuring", ["costs", "profile"])
def test_a_start_or_stop_during_a_measurement_holds_afterwards(was_on, switch, measuring):
    timing.start() if was_on else timing.stop()
    if measuring == "costs":
        with timing.costs():
            switch and switch()
    else:
        assert timing.profile(lambda: switch and switch(), calls=2).rows[0].count == 3
    with R("later"):
        pass
    is_on = was_on if switch is None else switch is timing.start
    assert [row.path for row in timing.report()] == [("later",)] * is_on


def test_what_depends_on_values_or_hides_matmuls_is_unknown(measure):
    rows, x = torch.arange(4), torch.ones(30, 30)

    def work():
        with R("put"):
            x[rows] = 0
        with R("distances"):
            torch.matrix_exp(x / 900)
        with R("bag"):
            functional.embedding_bag(rows, X, rows[:1])

    found = measure(work)
    assert found["put"].bytes_moved is found["distances"].flops is None
    assert 5 * 2048 < found["bag"].bytes_moved < 6 * 2048


def test_following_a_busy_function_keeps_no_tensor_alive(measure):
    @R("work")
    def work():
        first = X.clone()
        for _ in range(1500):
            pass
        del first
        return X.clone()

    assert measure(work, warm_up=0)["work"].peak_bytes == MIB


def test_tensors_can_be_swapped_after_a_measured_call():
    first, second = torch.ones(2), torch.zeros(2)
    with timing.costs():
        R("work")(torch.add)(first, second)
        torch.utils.swap_tensors(first, second)
    assert (first.sum(), timing.report()[0].bytes_moved) == (0, 24)


def test_another_threads_writes_to_a_closure_are_kept():
    done = 0

    def count():
        nonlocal done
        for _ in range(500_000):
            done += 1

    thread = threading.Thread(target=count)
    with timing.costs():
        thread.start()
        while thread.is_alive() and done >= 0:
            torch.is_grad_enabled()
    thread.join()
    assert done == 500_000


def test_memory_agrees_with_arithmetic(measure):
    older = []

    @R("outer")
    def work():
        with R("temporary"):
            kept = X.repeat(16, 1)[:512].clone()
        with R("frees"):
            older.pop()
        return kept

    older += [X.repeat(2, 1), X.repeat(2, 1)]
    found = {path: (row.peak_bytes / MIB, row.kept_bytes / MIB) for path, row in measure(work).items()}
    assert found == {"outer": (17, -1), "outer/temporary": (17, 1), "outer/frees": (0, -2)}
    memory = snapshot(sessions.current).costs.memory
    assert memory.peak.size - memory.before == 17 * MIB and memory.peak.path == ("outer", "temporary")
    assert [(each.size, text_of(each.line)[:15]) for each in memory.holders] == [
        (17 * MIB, "kept = X.repeat")
    ]


def test_a_block_of_an_earlier_recording_does_not_lend_its_size(measure):
    held = []
    measure(R("a")(lambda: held.append(torch.ones(1000))), warm_up=0)
    for size in range(990, 1000):  # one of them gets the freed address
        held[:] = []
        held.append(torch.ones(size))
        assert measure(R("frees")(held.clear), warm_up=0)["frees"].kept_bytes == -4 * size


@pytest.mark.parametrize(("checkpointed", "kept"), [(False, 6), (True, 1)])
def test_a_forward_range_keeps_what_backward_needs(checkpointed, kept, measure):
    x = X.clone().requires_grad_()

    def layers(x):
        for _ in range(6):
            x = x.tanh()
        return x

    def step():
        with R("forward"):
            y = (
                checkpoint(layers, x, use_reentrant=False, preserve_rng_state=False)
                if checkpointed
                else layers(x)
            )
        y.sum().backward()

    rows = measure(step)
    assert rows["forward"].kept_bytes == kept * MIB
    assert set(texts_of(rows["forward (backward)"])) == {"x = x.tanh()"}


def test_backward_has_no_memory_figures_without_its_forward_pass(measure):
    loss = R("forward")(lambda x: x.tanh().tanh().sum())(X.clone().requires_grad_())
    row = measure(loss.backward, warm_up=0)["forward (backward)"]
    assert (row.peak_bytes, row.kept_bytes, row.flops) == (None, None, 0) and row.bytes_moved > 0


def test_each_op_has_its_own_line_and_each_call_its_share(measure):
    def helper(x):
        return x.sin()

    @R("work")
    def work():
        y = helper(X) + 1
        for _ in range(3):
            y = torch.nn.ReLU()(y)

    row = measure(lambda: [work(), work()])["work"]
    assert [(each.name, each.count, text_of(*each.lines)) for each in row.kernels] == [
        ("aten::sin", 1, "return x.sin()"),
        ("aten::add", 1, "y = helper(X) + 1"),
        ("aten::relu", 3, "y = torch.nn.ReLU()(y)"),
    ]
    assert (row.count, row.bytes_moved, row.kernels[0].shapes) == (2, 10 * MIB, ((512, 512),))
    assert all(each.time_ms > 0 for each in row.kernels)


def test_measured_calls_are_in_no_average_and_timing_is_left_as_it_was():
    work = R("work")(lambda: X + 1)
    work(), work()
    timing.stop()
    with timing.costs():
        work()
    work()
    timing.start()
    work()
    (row,) = timing.report()
    assert (row.count, row.first_count, len(row.samples_ms), row.flops) == (4, 2, 2, 0)
    timing.reset()
    work()
    assert timing.report()[0].kernels is None


def test_a_measured_call_does_not_lower_the_steady_time_of_its_parent(spend):
    def step(milliseconds):
        with R("outer"), R("inner"):
            spend(milliseconds)

    step(1), timing.reset(), step(1), step(1)
    with timing.costs():
        step(50)
    assert [row.steady_ms for row in timing.report()] == pytest.approx([3, 3], abs=0.01)


def test_an_exception_passes_through_and_a_tracer_is_put_back(measure):
    def tracer(*_):
        return None

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        with pytest.raises(ZeroDivisionError), timing.costs(), R("work"):
            X @ X, 1 / 0
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    assert timing.report()[0].flops == 2 * 512**3 and not torch.autograd._profiler_enabled()


def test_a_debugger_that_takes_over_costs_the_figures(measure):
    before = sys.gettrace()
    row = measure(R("work")(lambda: (sys.settrace(lambda *_: None), X @ X)), warm_up=0)["work"]
    sys.settrace(before)
    assert row.flops is None and "debugger" in table()


def ops_in(profile):
    return [event.name for event in profile.events() if event.name in ("aten::mm", "aten::sin", "work")]


@pytest.mark.parametrize("warm_up", [0, 1])
def test_a_profiler_that_runs_is_not_disturbed(warm_up, warned):
    schedule = torch.profiler.schedule(wait=0, warmup=warm_up, active=1, repeat=1)
    with torch.profiler.profile(schedule=schedule) as profile:
        for _ in range(warm_up + 1):
            with timing.costs(), R("work"):
                X @ X
            profile.step()
    assert ops_in(profile) == ["work", "aten::mm"] and timing.report()[0].flops is None
    assert "another profiler" in warned()[0] and "another profiler" in table()


def test_a_profiler_that_starts_is_given_way():
    with timing.costs():
        R("before")(torch.mm)(X, X)
        with torch.profiler.profile() as profile, R("work"):
            X.sin()
    assert ops_in(profile) == ["work", "aten::sin"]
    assert [row.flops for row in timing.report()] == [2 * 512**3, None]
    assert "another profiler" in table()


def test_a_record_function_may_outlive_a_recording():
    outer = torch.profiler.record_function("outer")
    with timing.costs():
        outer.__enter__()
    with timing.costs(), R("work"):
        outer.__exit__(None, None, None)
        X @ X
    assert timing.report()[0].flops == 2 * 512**3


def test_measuring_stops_at_its_limit_also_inside_a_backward_pass(measure, monkeypatch):
    monkeypatch.setattr(block, "begin", lambda session: recording.begin(session, 400))
    x, small = torch.ones(2, requires_grad=True), torch.ones(2)

    @x.register_hook
    def busy(gradient):
        for _ in range(500):
            gradient = gradient + 1

    def work():
        R("early")(torch.sin)(small)
        with R("busy"):
            x.sum().backward()
        assert not torch.autograd._profiler_enabled()
        R("late")(torch.sin)(small)

    assert {path: row.bytes_moved for path, row in measure(work).items()} == {
        "early": 16,
        "busy": None,
        "late": None,
    }
    assert "limit of 400 events" in table()


def test_plain_python_does_not_use_up_the_events_and_is_named_as_the_slow_line(measure):
    def plain():
        total = 0
        for number in range(2 * recording.MAX_EVENTS):
            total += number

    row = measure(R("work")(lambda: (plain(), X[0] + 1)), warm_up=0)["work"]
    assert row.bytes_moved == 4096 and text_of(row.measured.slowest_line).startswith(
        ("for number", "total +=")
    )


def test_other_threads_and_overlapping_tasks_get_no_costs(measure):
    async def task():
        with R("task"):
            await asyncio.sleep(0)
            R("inner")(torch.mm)(X, X)

    def work():
        thread = threading.Thread(target=R("thread")(torch.mm), args=(X, X))
        thread.start(), thread.join()
        asyncio.run(task())

    assert {path: row.flops for path, row in measure(work).items()} == {
        "thread": None,
        "task": None,
        "task/inner": 2 * 512**3,
    }
    assert "Only one thread" in table()


def test_results_random_numbers_and_the_users_modes_are_untouched():
    def work():
        torch.manual_seed(0)
        return functional.dropout(X) @ X, torch.rand(2)

    expected = work()
    with FlopCounterMode(display=False) as counter, timing.costs(), R("work"):
        found = work()
    assert all(map(torch.equal, found, expected))
    assert counter.get_total_flops() == timing.report()[0].flops == 2 * 512**3


@pytest.mark.parametrize(
    "peaks", [{"float31": 1e12}, {"bytes": 0}, {"bytes": "3e12"}, {"half": 1e12}, {3: 1}]
)
def test_a_bad_peak_is_refused(peaks):
    with pytest.raises(ValueError, match="peak"):
        timing.costs(peaks)
