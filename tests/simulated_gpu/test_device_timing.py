"""Timing with CUDA events. The simulated GPU's clock is frozen, so that every total is exact."""

import contextlib
import csv
import io
import sys
import threading

import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import annotate_modules, timing
from compat_nvtx.kinds import REPLAY
from compat_nvtx.listeners.device import captured
from compat_nvtx.profiler.live import device_clock as clock
from compat_nvtx.profiler.live import session as recording
from compat_nvtx.profiler.live.session import sessions
from compat_nvtx.profiler.record.rows import Record
from compat_nvtx.profiler.report.ranks import RankReport
from support.counted import take_counts
from support.simulated_gpu import control
from support.simulated_gpu.control import catch_up, counters, launch
from support.versions import inner_ranges, needs, skip_unless

pytestmark = [pytest.mark.simulated, pytest.mark.modes("timed"), pytest.mark.usefixtures("frozen_clock")]


@contextlib.contextmanager
def capture():
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        yield graph


@pytest.fixture
def time_graphs(monkeypatch):
    skip_unless(needs("torch>=2.8", "earlier releases have no external events"))
    monkeypatch.setattr(captured, "SETTINGS", captured.SETTINGS._replace(time_graphs=True))


def rows():
    return {"/".join(row.path): row for row in timing.report()}


def totals():
    return {path: (row.count, round(row.total_ms)) for path, row in rows().items()}


def printed():
    timing.print_report(file=(text := io.StringIO()))
    return text.getvalue()


def layers():
    with R("block"):
        with R("light"):
            launch(4)
        with R("heavy"):
            launch(6)


def test_events_are_pooled_and_never_waited_for():
    for number in range(5000):
        with R("a"):
            launch(number)
        if number % 100 == 0:
            catch_up()
    assert counters().waits == 0 and counters().events_created < 4 * clock.BATCH
    assert totals() == {"a": (5000, sum(range(5000)))}


def test_a_stalled_stream_cannot_use_up_memory(monkeypatch):
    monkeypatch.setattr(clock, "MAX_PENDING", 1000)
    for _ in range(5000):
        R("a")(launch)(1)
    assert counters().events_created <= 2 * (1000 + 2 * clock.BATCH) and take_counts() == {"a": 5000}


def test_nothing_reads_an_event_during_a_capture():
    layers()
    (straddling := R("straddling")).__enter__()
    with capture():
        straddling.__exit__(None, None, None)
        layers()
        elsewhere = threading.Thread(target=timing.report)
        elsewhere.start(), elsewhere.join()
    assert totals()["block"] == (1, 10) and "4 calls were not timed: CUDA was capturing" in printed()


def test_a_failing_device_does_not_fail_the_model(warned):
    control.fail(control.DEVICE_SIDE_ASSERT)
    layers()
    assert "3 calls were not timed" in printed() and "CUDA failed" in warned()[0]


def with_an_all_gather(side, milliseconds):
    with R("layer"):
        with torch.cuda.stream(side), R("all_gather"), R("copy"):
            launch(milliseconds)
        with R("matmul"):
            launch(3)
        launch(7)


def test_a_child_on_another_stream_is_not_taken_off_its_parent(tmp_path):
    side = torch.cuda.Stream()
    for milliseconds in (500, 4, 4):
        with_an_all_gather(side, milliseconds)
    assert {path: (row.self_ms, row.overlapped_ms) for path, row in rows().items()} == {
        "layer": (21, 0),
        "layer/all_gather": (0, 508),
        "layer/all_gather/copy": (508, 0),
        "layer/matmul": (9, 0),
    }
    lines = printed().splitlines()
    assert any(line.split()[1:] == ["21.00", "ms", "layer"] for line in lines)
    assert next(line for line in lines if line.startswith("  all_gather")).endswith("other stream")
    assert timing.read_json(timing.write_json(tmp_path / "t.json")) == timing.report()


def test_a_first_call_on_another_stream_has_not_slowed_its_parent():
    side = torch.cuda.Stream()
    with R("job"):
        launch(100)
        for milliseconds in (50, 4):
            with torch.cuda.stream(side), R("prefetch"):
                launch(milliseconds)
    assert rows()["job"].steady_ms == 100


def test_ranks_are_judged_with_the_work_beside_another_stream():
    side, by_rank = torch.cuda.Stream(), {}
    for rank, milliseconds in enumerate((1, 6)):
        timing.reset()
        with_an_all_gather(side, milliseconds)
        by_rank[rank] = Record(tuple(timing.report()))
    assert [row.lead_ms for row in RankReport(by_rank).rows] == [0, 0, 5, 0]


def test_another_stream_is_not_taken_off_the_rest_of_a_step():
    (session := sessions.current).find_steps()
    session.clock.begin_lap()
    with torch.cuda.stream(torch.cuda.Stream()), R("prefetch"):
        launch(4)
    R("model")(launch)(3), launch(7)
    timing.step(), session.loop.sampler.stop()
    assert [(row.kind, row.total_ms) for row in timing.report()][-1] == ("outside", 7)


def test_a_replay_on_another_stream_is_not_taken_off_its_parent():
    graph = replayed(0)
    with R("parent"), torch.cuda.stream(torch.cuda.Stream()):
        graph.replay(), launch(7, torch.cuda.default_stream())
    assert rows()["parent"].self_ms == 7


@pytest.fixture
def no_events(monkeypatch):
    for module in (captured, recording):
        monkeypatch.setattr(module, "SETTINGS", module.SETTINGS._replace(events=False, time_graphs=True))
    sessions.start_afresh(recording.Session(is_on=True))


def test_without_events_the_table_has_the_hosts_times_and_says_so(no_events):
    replayed(3)
    assert counters().events_created == counters().graph_events == 0
    found = rows()
    assert {row.clock for row in found.values()} == {"cpu"} and "Work on CUDA is timed only" in printed()
    assert (
        found["step/block"].count == 1
        and found["step/block"].unsplit_count == found[f"step/{REPLAY.name}"].count == 3
    )


def test_rows_and_files_have_the_hosts_time_too(spend, tmp_path):
    for _ in range(2):
        with R("launch"):
            launch(100), spend(1)
        with R("tokenise"):
            spend(30)
    assert [(round(row.total_ms), round(row.host_ms)) for row in timing.report()] == [(200, 2), (0, 60)]
    header, tokenise = (line for line in printed().splitlines() if line.startswith(("range ", "tokenise ")))
    assert header.split()[2:4] == ["total", "host"] and tokenise.split()[2:6] == ["0.00", "ns", "60.00", "ms"]
    assert timing.read_json(timing.write_json(tmp_path / "t.json")) == timing.report()
    with timing.write_csv(tmp_path / "t.csv").open(newline="", encoding="utf-8-sig") as file:
        assert [round(float(row["host_ms"])) for row in csv.DictReader(file)] == [2, 60]


class Exported(torch.nn.Module):
    def forward(self, x):
        with R("matmul"):
            return x @ x


@inner_ranges
def test_a_graph_from_the_cpu_is_timed_on_the_device_of_each_call():
    module = torch.export.export(Exported(), (torch.eye(2),), strict=False).module()
    for name, x in {
        "first": torch.eye(2, device="cuda:0"),
        "second": torch.eye(2, device="cuda:1"),
        "cpu": torch.eye(2),
    }.items():
        with R(name), control.choosing_durations(lambda *_: 5):
            module(x)
    found = [row for row in timing.report() if row.path[1:]]
    assert [row.clock for row in found] == ["cuda", "cuda", "cpu"]
    assert [row.total_ms for row in found[:2]] == [5, 5]


def replayed(replays, between=lambda: None):
    with R("step"):
        layers()
    with R("step"), capture() as graph:
        layers()
    for _ in range(replays):
        timing.step()
        with R("step"):
            graph.replay()
        between()
    return graph


def test_a_replay_is_a_row_and_the_ranges_in_it_have_no_share(tmp_path):
    replayed(99)
    found = timing.read_json(timing.write_json(tmp_path / "t.json"))
    assert [(row.path[-1], row.count, row.unsplit_count, row.share) for row in found] == [
        *[("step", 101, 0, 1), ("block", 1, 99, None), ("light", 1, 99, None), ("heavy", 1, 99, None)],
        (REPLAY.name, 99, 0, pytest.approx(0.99, abs=0.001)),
    ]
    (heavy,) = (line for line in printed().splitlines() if "heavy" in line)
    assert heavy.endswith("-  +99 replayed") and "COMPAT_NVTX_TIME_GRAPHS=1" in printed()
    assert all(row.ranks == (row.path[-1] in ("step", REPLAY.name)) for row in timing.gather().rows)


def test_replays_in_the_chosen_steps():
    timing.reset(skip=3)
    replayed(5)
    found = {path: (row.count, row.unsplit_count) for path, row in rows().items()}
    assert found.pop("step") == found.pop(f"step/{REPLAY.name}") == (3, 0) and set(found.values()) == {(0, 3)}


def test_a_graph_that_was_captured_before_timing_began_and_one_without_ranges():
    timing.stop()
    graph = replayed(2)
    with capture() as bare:
        launch(1)
    timing.start()
    graph.replay(), bare.replay()
    assert totals() == {"block": (0, 0), "block/light": (0, 0), "block/heavy": (0, 0), REPLAY.name: (1, 10)}


@pytest.mark.parametrize("keeps_up", [True, False], ids=["the device keeps up", "the host is ahead"])
def test_replays_are_split_by_samples_without_waiting(time_graphs, keeps_up):
    replayed(99, catch_up if keeps_up else lambda: None)
    assert counters().waits == counters().device_waits == 1  # torch's own, before the capture
    assert totals() == {
        "step": (101, 1000),
        "step/block": (100, 1000),
        "step/block/light": (100, 400),
        "step/block/heavy": (100, 600),
    }
    heavy = rows()["step/block/heavy"]
    assert (heavy.share, heavy.unsplit_count, heavy.median_ms) == (0.6, 0, 6)
    assert 80 < heavy.estimated_count < 95 if keeps_up else heavy.estimated_count == 98
    assert "~100 " in printed() and REPLAY.name not in printed()


class Launches(torch.nn.Module):
    def __init__(self, action):
        super().__init__()
        self.action = action

    def forward(self):
        self.action()


@pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])
def test_a_graphed_module_is_not_inside_itself(split, request):
    """As ``make_graphed_callables``, which captures a module's call and has its ``forward`` replay that."""
    split and request.getfixturevalue("time_graphs")
    model = torch.nn.ModuleDict({"module": Launches(lambda: layers())})
    with annotate_modules(model):
        with capture() as graph:
            model.module()
        model.module.forward = graph.replay
        model.module(), model.module()
    inside = {"module/block": (2, 20), "module/block/light": (2, 8), "module/block/heavy": (2, 12)}
    unsplit = dict.fromkeys(inside, (0, 0)) | {f"module/{REPLAY.name}": (2, 20)}
    assert totals() == {"module": (2, 20)} | (inside if split else unsplit)


def test_a_block_around_a_replay_is_another_call_than_its_namesake_inside():
    with capture() as graph, R("block"):
        launch(1)
    with R("block"):
        graph.replay()
    assert set(rows()) == {"block", "block/block", f"block/{REPLAY.name}"}


@inner_ranges
def test_compiled_code_shows_a_template_in_its_graph():
    def model(x, step):
        with R("step {}", step):
            return x @ x

    function, x = graphed(model), torch.eye(2, requires_grad=True)
    for step in (7, 8):
        function(x, step).sum().backward()
    found = {path: row.unsplit_count for path, row in rows().items() if path != REPLAY.name}
    assert found == {"step {}": 2, "step {} (backward)": 2}


def test_a_name_with_arguments_shows_its_template_in_a_graph():
    with capture() as graph, R("step {}", 2), R("layer {index}", index=3, color="red"):
        launch(1)
    with R("call {}", 7):
        graph.replay()
    assert set(rows()) == {
        "call 7",
        f"call 7/{REPLAY.name}",
        "call 7/step {}",
        "call 7/step {}/layer {index}",
    }


def graphed(function):
    """As ``mode="reduce-overhead"``: each graph is captured inside its first call, and then replayed."""

    def with_a_graph(module, inputs):
        from torch._dynamo.backends.debugging import boxed_nop

        plain, kept = boxed_nop(module, inputs), []

        def run(inputs):
            if not kept:
                with capture() as graph:
                    kept.extend((graph, plain(inputs)))
            kept[0].replay()
            return kept[1]

        run._boxed_call = True
        return run

    from torch._dynamo.backends.common import aot_autograd

    return torch.compile(function, backend=aot_autograd(fw_compiler=with_a_graph), fullgraph=True)


@inner_ranges
def test_a_graph_that_is_replayed_under_another_name_does_not_show_the_first():
    def model(x, phase, name):
        with R(phase), R(name):
            return x @ x

    function, x = graphed(model), torch.eye(2, requires_grad=True)
    for phase in ("prefill", "decode", "decode"):
        function(x, phase, "prefill_attention").sum().backward()
    assert {path: row.unsplit_count for path, row in rows().items() if "/" in path} == {
        "prefill/prefill_attention": 1,
        "prefill (backward)/prefill_attention (backward)": 1,
        "{}/prefill_attention": 2,
        "{} (backward)/prefill_attention (backward)": 2,
    }


def test_a_reset_during_a_capture():
    layers()
    with capture():
        assert "3 calls were not timed" in printed()
        timing.reset()
    assert totals() == {}


def test_a_sample_is_not_taken_from_a_replay_that_was_not_timed(time_graphs):
    graph = replayed(1)
    timing.stop()
    catch_up(), graph.replay()
    assert rows()["step/block"].unsplit_count == 1


def test_without_the_variable_a_graph_has_no_node_of_ours():
    replayed(1)
    assert counters().graph_events == 0


def test_replays_whose_time_varies_add_up(time_graphs):
    graph = replayed(0)
    timing.reset()
    for number in range(1, 101):
        with R("short" if number < 50 else "long"), control.slowed_by(number):
            graph.replay()
    found = totals()
    assert found["short/block"] == found["short"] and found["long/block"] == found["long"] != found["short"]


def test_no_event_is_captured_on_a_second_stream(time_graphs):
    """It could come after the stream's last join, and CUDA would then refuse the whole graph."""
    side = torch.cuda.Stream()
    with capture() as graph:
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            layers()
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    assert counters().graph_events == 0 and rows()["block"].unsplit_count == 1


def test_a_capture_waits_for_a_thread_that_reads_events():
    done, graph_stream, own_stream = threading.Event(), torch.cuda.Stream(), torch.cuda.Stream()

    def work():
        with torch.cuda.stream(own_stream):
            while not done.is_set():
                R("other")(catch_up)()

    interval, thread = sys.getswitchinterval(), threading.Thread(target=work)
    sys.setswitchinterval(1e-5), thread.start()
    with torch.cuda.stream(graph_stream):
        for _ in range(300):
            (graph := torch.cuda.CUDAGraph()).capture_begin()
            launch(1), done.wait(1e-4)
            graph.capture_end()
            done.wait(1e-4)
    done.set(), thread.join(), sys.setswitchinterval(interval)
    assert counters().illegal_calls == 0 and take_counts()["other"]


def test_the_simulated_gpu_refuses_what_cuda_refuses():
    first, second, elsewhere = (torch.cuda.Event(enable_timing=True) for _ in range(3))
    first.record(), launch(1), second.record(), elsewhere.record(torch.cuda.default_stream(1))
    with pytest.raises(RuntimeError):
        first.elapsed_time(second)  # it has not happened yet
    catch_up()
    with pytest.raises(RuntimeError, match="invalid resource handle"):
        first.elapsed_time(elsewhere)
    assert counters().illegal_calls == 0


def test_a_stage_timer():
    timer = timing.StageTimer(["a", "b"])
    timer.start_profile("a")
    launch(3)
    timer.start_profile("b")
    launch(4)
    timer.stop_profile("a")
    timer.stop_profile("b")
    assert counters().waits == 0
    assert [(row.total_ms, row.clock) for row in timer.report()] == [(7, "cuda"), (4, "cuda")]


def test_the_replicas_of_data_parallel_have_their_modules_ranges(warned):
    model = torch.nn.Sequential(*(torch.nn.Linear(4, 4) for _ in range(2))).cuda()
    with annotate_modules(model):
        for _ in range(3):
            torch.nn.DataParallel(model, [0, 1])(torch.ones(8, 4, device="cuda")).sum().backward()
    counts = take_counts()
    assert (counts["0"], counts["1"]) == (6, 6)
    assert not any("backward" in path for path in counts) and "same numbers" in warned()[0]
