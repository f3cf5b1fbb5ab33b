"""Timing on CUDA, against the fake runtime. tests/gpu has what only a device can show."""

import csv
import io
import re
import signal
import subprocess
import sys
import threading

import pytest
import torch

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import annotate_modules, bench, cli, timing
from compat_nvtx.kinds import REPLAY
from compat_nvtx.listeners.device import captured, clock, tracks
from compat_nvtx.record.rows import Record
from compat_nvtx.report.ranks import RankReport
from compat_nvtx.settings import Steps
from compat_nvtx.timing import session as recording
from compat_nvtx.timing.session import sessions
from support import processes
from support.counted import compiled, take_counts
from support.fake_cuda import FakeCuda, Graph, IllegalCall, backward_on_autograds_thread
from support.versions import inner_ranges, needs, skip_unless

timed = pytest.mark.modes("timed")
forks = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")


@pytest.fixture
def cuda(monkeypatch):
    fake = FakeCuda().stand_in(monkeypatch)
    fake.launch(0)
    yield fake
    sessions.current.reset()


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


def layers(cuda):
    with R("block"):
        with R("light"):
            cuda.launch(4)
        with R("heavy"):
            cuda.launch(6)


def test_the_fake_refuses_what_cuda_refuses(cuda):
    first, second = (cuda.Event(enable_timing=True) for _ in range(2))
    first.record(cuda.defaults[0]), cuda.launch(1), second.record(cuda.defaults[0])
    for illegal in (lambda: first.elapsed_time(second), lambda: first.record(cuda.defaults[1])):
        with pytest.raises(IllegalCall):
            illegal()
    with cuda.capture(), pytest.raises(IllegalCall):
        first.query()


@timed
def test_events_are_pooled_and_never_waited_for(cuda):
    for number in range(5000):
        with R("a"):
            cuda.launch(number)
        if number % 100 == 0:
            cuda.catch_up()
    assert cuda.waits == 0 and cuda.events_made < 4 * clock.BATCH
    assert totals() == {"a": (5000, sum(range(5000)))}


@timed
def test_a_stalled_stream_cannot_use_up_memory(cuda, monkeypatch):
    monkeypatch.setattr(clock, "MAX_PENDING", 1000)
    for _ in range(5000):
        R("a")(cuda.launch)(1)
    assert cuda.events_made <= 2 * (1000 + 2 * clock.BATCH) and take_counts() == {"a": 5000}


@timed
def test_nothing_reads_an_event_during_a_capture(cuda):
    layers(cuda)
    (straddling := R("straddling")).__enter__()
    with cuda.capture():
        straddling.__exit__(None, None, None)
        layers(cuda)
        elsewhere = threading.Thread(target=timing.report)
        elsewhere.start(), elsewhere.join()
    assert totals()["block"] == (1, 10) and "4 calls were not timed: CUDA was capturing" in printed()


@timed
def test_a_failing_device_does_not_fail_the_model(cuda, warned, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_stream", lambda *_: 1 / 0)
    layers(cuda)
    assert "3 calls were not timed" in printed() and "CUDA failed" in warned()[0]


@timed
def test_a_model_on_the_second_device_leaves_the_first_alone(monkeypatch):
    cuda = FakeCuda().stand_in(monkeypatch)
    with R("before any context"):
        pass
    for _ in range(2):
        with R("model"):
            cuda.launch(5, cuda.defaults[1])
    assert [(row.clock, round(row.total_ms)) for row in timing.report()] == [("cpu", 0), ("mixed", 5)]
    assert cuda.contexts == {1}


@timed
def test_the_devices_with_memory_and_their_current_streams(monkeypatch):
    cuda = FakeCuda(devices=3).stand_in(monkeypatch)
    cuda.use(0), cuda.launch(0, cuda.defaults[1])
    with cuda.on(cuda.new_stream(1)) as side, R("side"):
        cuda.launch(3, side)
    cuda.launch(0, cuda.defaults[2])
    with R("both"):
        cuda.launch(2, cuda.defaults[1]), cuda.launch(7, cuda.defaults[2])
    assert totals() == {"side": (1, 3), "both": (1, 7)} and (0, False) not in tracks.pool.free


def with_an_all_gather(cuda, side, milliseconds):
    with R("layer"):
        with cuda.on(side), R("all_gather"), R("copy"):
            cuda.launch(milliseconds)
        with R("matmul"):
            cuda.launch(3)
        cuda.launch(7)


@timed
def test_a_child_on_another_stream_is_not_taken_off_its_parent(cuda, tmp_path):
    side = cuda.new_stream()
    for milliseconds in (500, 4, 4):
        with_an_all_gather(cuda, side, milliseconds)
    assert {path: (row.self_ms, row.overlapped_ms) for path, row in rows().items()} == {
        "layer": (21, 0),
        "layer/all_gather": (0, 508),
        "layer/all_gather/copy": (508, 0),
        "layer/matmul": (9, 0),
    }
    assert printed().splitlines()[-4].split() == ["70.0%", "21.00", "ms", "layer"]
    assert printed().splitlines()[3].endswith("other stream")
    assert timing.read_json(timing.write_json(tmp_path / "t.json")) == timing.report()


@timed
def test_a_first_call_on_another_stream_has_not_slowed_its_parent(cuda):
    side = cuda.new_stream()
    with R("job"):
        cuda.launch(100)
        for milliseconds in (50, 4):
            with cuda.on(side), R("prefetch"):
                cuda.launch(milliseconds)
    assert rows()["job"].steady_ms == 100


@timed
def test_ranks_are_judged_with_the_work_beside_another_stream(cuda):
    side, by_rank = cuda.new_stream(), {}
    for rank, milliseconds in enumerate((1, 6)):
        timing.reset()
        with_an_all_gather(cuda, side, milliseconds)
        by_rank[rank] = Record(tuple(timing.report()))
    assert [row.lead_ms for row in RankReport(by_rank).rows] == [0, 0, 5, 0]


@timed
def test_another_stream_is_not_taken_off_the_rest_of_a_step(cuda):
    (session := sessions.current).find_steps()
    session.clock.begin_piece()
    with cuda.on(cuda.new_stream()), R("prefetch"):
        cuda.launch(4)
    R("model")(cuda.launch)(3), cuda.launch(7)
    timing.step(), session.loop.gaps.sampler.stop()
    assert [(row.kind, row.total_ms) for row in timing.report()][-1] == ("outside", 7)


@timed
def test_a_replay_on_another_stream_is_not_taken_off_its_parent(cuda):
    graph = replayed(cuda, 0)
    with R("parent"), cuda.on(cuda.new_stream()):
        graph.replay(), cuda.launch(7, cuda.defaults[0])
    assert rows()["parent"].self_ms == 7


def test_bench_waits_for_each_device_that_has_a_context(monkeypatch):
    cuda = FakeCuda(devices=3).stand_in(monkeypatch)
    bench.time_func(lambda: cuda.launch(1, cuda.defaults[1]), 1, 2)
    assert cuda.defaults[1].done == 3 and cuda.contexts == {1}


@pytest.fixture
def xpu(monkeypatch):
    """The devices that were waited for."""
    waited = []
    monkeypatch.setattr(torch.xpu, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.xpu, "device_count", lambda: 2)
    monkeypatch.setattr(torch.xpu, "synchronize", waited.append)
    return waited


def test_bench_waits_for_each_xpu(xpu):
    bench.time_func(lambda: xpu.append("call"), 0, 1)
    assert xpu == [0, 1, "call", 0, 1]


@timed
@pytest.mark.parametrize("device", [None, "XPU", "MPS"])
def test_each_table_says_that_it_has_only_the_launches_on_another_device(
    device, request, monkeypatch, tmp_path, capsys
):
    device == "XPU" and request.getfixturevalue("xpu")
    monkeypatch.setattr(torch.backends.mps, "is_built", lambda: device == "MPS")
    with R("range"), (timer := timing.StageTimer(["stage"])).stage("stage"):
        pass
    timer.print_latency(stages := io.StringIO())
    tables, files = [printed(), stages.getvalue(), str(timing.gather())], []
    for rank in range(2):
        monkeypatch.setenv("RANK", str(rank)), monkeypatch.setenv("WORLD_SIZE", "2")
        files.append(str(timing.write_json(tmp_path / "t.json")))
    monkeypatch.undo()
    for shown in (files[:1], files):
        cli.main(["report", *shown])
        tables.append(capsys.readouterr().out)
    assert [re.findall(r"Work on (\w+) is timed only", each) for each in tables] == [
        [device] * bool(device)
    ] * 5


@pytest.fixture
def no_events(cuda, monkeypatch):
    for module in (captured, recording):
        monkeypatch.setattr(module, "SETTINGS", module.SETTINGS._replace(events=False, time_graphs=True))
    sessions.start_afresh(recording.Session(is_on=True))


@timed
def test_without_events_the_table_has_the_hosts_times_and_says_so(cuda, no_events):
    assert replayed(cuda, 3).nodes == [4, 6] and cuda.events_made == 0
    found = rows()
    assert {row.clock for row in found.values()} == {"cpu"} and "Work on CUDA is timed only" in printed()
    assert (
        found["step/block"].count == 1
        and found["step/block"].unsplit_count == found[f"step/{REPLAY.name}"].count == 3
    )


@timed
def test_without_events_the_chosen_steps_still_end_after_their_kernels(cuda, no_events):
    sessions.current.clock.choose(Steps(0, 1))
    layers(cuda), timing.step()
    assert cuda.defaults[0].done == 10 and cuda.events_made == 0


@timed
def test_rows_and_files_have_the_hosts_time_too(cuda, spend, tmp_path):
    for _ in range(2):
        with R("launch"):
            cuda.launch(100), spend(1)
        with R("tokenise"):
            spend(30)
    assert [(round(row.total_ms), round(row.host_ms)) for row in timing.report()] == [(200, 2), (0, 60)]
    _, header, _, tokenise, *_ = printed().splitlines()
    assert header.split()[2:4] == ["total", "host"] and tokenise.split()[2:6] == ["0.00", "ns", "60.00", "ms"]
    assert timing.read_json(timing.write_json(tmp_path / "t.json")) == timing.report()
    with timing.write_csv(tmp_path / "t.csv").open(newline="", encoding="utf-8-sig") as file:
        assert [round(float(row["host_ms"])) for row in csv.DictReader(file)] == [2, 60]


@timed
@inner_ranges
@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_backward_lies_under_the_range_around_it(backend):
    threads = set()
    x = torch.eye(2, requires_grad=True)
    x.register_hook(R("hook")(lambda _: threads.add(threading.get_ident())))
    square = R("matmul")(lambda x: x @ x)
    model = compiled(lambda x: square(x), backend)
    for _ in range(3):
        loss = model(x).sum()
        with R("step"), R("backward"):
            backward_on_autograds_thread(loss)
    assert threads and threading.get_ident() not in threads
    inside = ["step", "step/backward", "step/backward/matmul (backward)", "step/backward/hook"]
    assert take_counts() == dict.fromkeys(["matmul", *inside], 3)


@timed
def test_each_threads_backward_pass_has_its_own_parent():
    both = threading.Barrier(2)

    def train(name):
        x = torch.ones((), requires_grad=True)
        x.register_hook(lambda _: (both.wait(), R(f"hook {name}")(both.wait)(), None)[-1])
        with R(name):
            backward_on_autograds_thread(x * 2)

    threads = [threading.Thread(target=train, args=(name,)) for name in "ab"]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert take_counts() == {"a": 1, "a/hook a": 1, "b": 1, "b/hook b": 1}


class Exported(torch.nn.Module):
    def forward(self, x):
        with R("matmul"):
            return x @ x


def on_a_device(cuda, index):
    class Moved(torch.Tensor):
        """Says that it is on that device, where a matmul takes 5 ms."""

        device = torch.device("cuda", index)

        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if "matmul" in str(function):
                cuda.launch(5, cuda.current_stream(index))
            return super().__torch_function__(function, types, args, kwargs)

    return torch.eye(2).as_subclass(Moved)


@timed
@inner_ranges
def test_a_graph_from_the_cpu_is_timed_on_the_device_of_each_call(cuda):
    module = torch.export.export(Exported(), (torch.eye(2),), strict=False).module()
    for name, x in {
        "first": on_a_device(cuda, 0),
        "second": on_a_device(cuda, 1),
        "cpu": torch.eye(2),
    }.items():
        with R(name):
            module(x)
    found = [row for row in timing.report() if row.path[1:]]
    assert [row.clock for row in found] == ["cuda", "cuda", "cpu"]
    assert [row.total_ms for row in found[:2]] == [5, 5]


def replayed(cuda, replays, between=lambda: None):
    with R("step"):
        layers(cuda)
    with R("step"), cuda.capture() as graph:
        layers(cuda)
    for _ in range(replays):
        timing.step()
        with R("step"):
            graph.replay()
        between()
    return graph


@timed
def test_a_replay_is_a_row_and_the_ranges_in_it_have_no_share(cuda, tmp_path):
    replayed(cuda, 99)
    found = timing.read_json(timing.write_json(tmp_path / "t.json"))
    assert [(row.path[-1], row.count, row.unsplit_count, row.share) for row in found] == [
        *[("step", 101, 0, 1), ("block", 1, 99, None), ("light", 1, 99, None), ("heavy", 1, 99, None)],
        (REPLAY.name, 99, 0, pytest.approx(0.99, abs=0.001)),
    ]
    (heavy,) = (line for line in printed().splitlines() if "heavy" in line)
    assert heavy.endswith("-  +99 replayed") and "COMPAT_NVTX_TIME_GRAPHS=1" in printed()
    assert all(row.ranks == (row.path[-1] in ("step", REPLAY.name)) for row in timing.gather().rows)


@timed
def test_replays_in_the_chosen_steps(cuda):
    timing.reset(skip=3)
    replayed(cuda, 5)
    found = {path: (row.count, row.unsplit_count) for path, row in rows().items()}
    assert found.pop("step") == found.pop(f"step/{REPLAY.name}") == (3, 0) and set(found.values()) == {(0, 3)}


@timed
def test_a_graph_that_was_captured_before_timing_began_and_one_without_ranges(cuda):
    timing.stop()
    graph = replayed(cuda, 2)
    with cuda.capture() as bare:
        cuda.launch(1)
    timing.start()
    graph.replay(), bare.replay()
    assert totals() == {"block": (0, 0), "block/light": (0, 0), "block/heavy": (0, 0), REPLAY.name: (1, 10)}


@timed
@pytest.mark.parametrize("keeps_up", [True, False], ids=["the device keeps up", "the host is ahead"])
def test_replays_are_split_by_samples_without_waiting(cuda, time_graphs, keeps_up):
    replayed(cuda, 99, cuda.catch_up if keeps_up else lambda: None)
    assert cuda.waits == 0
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


@timed
def test_replays_whose_time_varies_add_up(cuda, time_graphs):
    graph = replayed(cuda, 0)
    timing.reset()
    for number in range(1, 101):
        graph.nodes = [
            node * (number + 1) / number if type(node) in (int, float) else node for node in graph.nodes
        ]
        with R("short" if number < 50 else "long"):
            graph.replay()
    found = totals()
    assert found["short/block"] == found["short"] and found["long/block"] == found["long"] != found["short"]


@timed
def test_no_event_is_captured_on_a_second_stream(cuda, time_graphs):
    """It could come after the stream's last join, and CUDA would then refuse the whole graph."""
    with cuda.capture() as graph, cuda.on(side := cuda.new_stream()):
        side.graph = graph
        layers(cuda)
        side.graph = None
    graph.replay()
    assert graph.nodes == [4, 6] and rows()["block"].unsplit_count == 1


@timed
@needs("torch>=2.14", "earlier releases end a capture in one step")
@pytest.mark.parametrize("ending", ["capture_end_pre", "capture_end"])
def test_either_way_to_end_a_capture(cuda, ending):
    graph = Graph(cuda)
    graph.capture_end_pre = lambda: torch.cuda.CUDAGraph.capture_end_pre(graph)
    graph.capture_end_post, graph._capture_end_hooks, graph._keep_graph = lambda: None, {}, True
    with cuda.on(cuda.new_stream()):
        torch.cuda.CUDAGraph.capture_begin(graph)
        layers(cuda)
        getattr(torch.cuda.CUDAGraph, ending)(graph)
    graph.replay()
    assert totals()[REPLAY.name] == (1, 10)


class Launches(torch.nn.Module):
    def __init__(self, action):
        super().__init__()
        self.action = action

    def forward(self):
        self.action()


@timed
@pytest.mark.parametrize("split", [False, True], ids=["whole", "split"])
def test_a_graphed_module_is_not_inside_itself(cuda, split, request):
    """As ``make_graphed_callables``, which captures a module's call and has its ``forward`` replay that."""
    split and request.getfixturevalue("time_graphs")
    model = torch.nn.ModuleDict({"module": Launches(lambda: layers(cuda))})
    with annotate_modules(model):
        with cuda.capture() as graph:
            model.module()
        model.module.forward = graph.replay
        model.module(), model.module()
    inside = {"module/block": (2, 20), "module/block/light": (2, 8), "module/block/heavy": (2, 12)}
    unsplit = dict.fromkeys(inside, (0, 0)) | {f"module/{REPLAY.name}": (2, 20)}
    assert totals() == {"module": (2, 20)} | (inside if split else unsplit)


@timed
def test_a_block_around_a_replay_is_another_call_than_its_namesake_inside(cuda):
    with cuda.capture() as graph, R("block"):
        cuda.launch(1)
    with R("block"):
        graph.replay()
    assert set(rows()) == {"block", "block/block", f"block/{REPLAY.name}"}


@timed
@inner_ranges
def test_compiled_code_shows_a_template_in_its_graph(cuda):
    def model(x, step):
        with R("step {}", step):
            return x @ x

    function, x = graphed(cuda, model), torch.eye(2, requires_grad=True)
    for step in (7, 8):
        function(x, step).sum().backward()
    found = {path: row.unsplit_count for path, row in rows().items() if path != REPLAY.name}
    assert found == {"step {}": 2, "step {} (backward)": 2}


@timed
def test_a_name_with_arguments_shows_its_template_in_a_graph(cuda):
    with cuda.capture() as graph, R("step {}", 2), R("layer {index}", index=3, color="red"):
        cuda.launch(1)
    with R("call {}", 7):
        graph.replay()
    assert set(rows()) == {
        "call 7",
        f"call 7/{REPLAY.name}",
        "call 7/step {}",
        "call 7/step {}/layer {index}",
    }


def graphed(cuda, function):
    """As ``mode="reduce-overhead"``: each graph is captured inside its first call, and then replayed."""

    def with_a_graph(module, inputs):
        from torch._dynamo.backends.debugging import boxed_nop

        plain, kept = boxed_nop(module, inputs), []

        def run(inputs):
            if not kept:
                with cuda.capture() as graph:
                    kept.extend((graph, plain(inputs)))
            kept[0].replay()
            return kept[1]

        run._boxed_call = True
        return run

    from torch._dynamo.backends.common import aot_autograd

    return torch.compile(function, backend=aot_autograd(fw_compiler=with_a_graph), fullgraph=True)


@timed
@inner_ranges
def test_a_graph_that_is_replayed_under_another_name_does_not_show_the_first(cuda):
    def model(x, phase, name):
        with R(phase), R(name):
            return x @ x

    function, x = graphed(cuda, model), torch.eye(2, requires_grad=True)
    for phase in ("prefill", "decode", "decode"):
        function(x, phase, "prefill_attention").sum().backward()
    assert {path: row.unsplit_count for path, row in rows().items() if "/" in path} == {
        "prefill/prefill_attention": 1,
        "prefill (backward)/prefill_attention (backward)": 1,
        "{}/prefill_attention": 2,
        "{} (backward)/prefill_attention (backward)": 2,
    }


@timed
def test_a_reset_during_a_capture(cuda):
    layers(cuda)
    with cuda.capture():
        assert "3 calls were not timed" in printed()
        timing.reset()
    assert totals() == {}


@timed
def test_a_capture_waits_for_a_thread_that_reads_events(cuda):
    done, refused = threading.Event(), []

    def work():
        try:
            while not done.is_set():
                R("other")(cuda.catch_up)()
        except IllegalCall as error:
            refused.append(error)

    interval, thread = sys.getswitchinterval(), threading.Thread(target=work)
    sys.setswitchinterval(1e-5), thread.start()
    for _ in range(300):
        with cuda.capture():
            done.wait(1e-4)
        done.wait(1e-4)
    done.set(), thread.join(), sys.setswitchinterval(interval)
    assert refused == [] and take_counts()["other"]


@timed
def test_a_sample_is_not_taken_from_a_replay_that_was_not_timed(cuda, time_graphs):
    graph = replayed(cuda, 1)
    timing.stop()
    cuda.catch_up(), graph.replay()
    assert rows()["step/block"].unsplit_count == 1


@timed
def test_without_the_variable_a_graph_has_no_node_of_ours(cuda):
    assert replayed(cuda, 1).nodes == [4, 6]


PRELUDE = """
import os, pytest, sys, threading, time, torch
from compat_nvtx import NVTXRangeDecorator as R, timing
from support.fake_cuda import FakeCuda
cuda = FakeCuda().stand_in(pytest.MonkeyPatch())
cuda.launch(0)
"""
FORKS = """
timer, inside = timing.StageTimer(["done", "running"]), threading.Event()
for _ in range(300):
    with R("done"), timer.stage("done"):
        cuda.launch(1)
    cuda.catch_up()
threading.Thread(target=R("elsewhere")(lambda: (inside.set(), time.sleep(60))), daemon=True).start()
inside.wait()
with R("open"), timer.stage("running"):
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) and 1)
with R("child"), timer.stage("done"):
    pass
timer.report()
del timer, cuda
print(*(row.path[0] + " " + row.clock for row in timing.report()))
"""


@forks
@pytest.mark.fresh
def test_a_forked_child_touches_no_event_also_at_its_exit():
    run = {"COMPAT_NVTX_TIMING": "1", "from_scratch": True}
    assert processes.python(PRELUDE + FORKS, **run).stdout == "child cpu\n"
    control = "event = cuda.Event(True); event.record(cuda.defaults[0])\n"
    processes.python(PRELUDE + control + FORKS.replace("del timer", "del event, timer"), status=1, **run)


STUCK = """
R("done")(cuda.launch)(1)
cuda.catch_up()
cuda.defaults[0].stuck_at = 1
R("collective")(cuda.launch)(1)
with cuda.on(side := cuda.new_stream()):
    R("beside")(cuda.launch)(1)
side.catch_up()
print(flush=True)
"""
# No handler runs in a thread that is stuck in a native call. A lock that is taken twice stands in for that.
NATIVE_WAIT = "import ctypes; lock = ctypes.create_string_buffer(64)\n"
NATIVE_WAIT += "for _ in range(2): ctypes.CDLL(None).pthread_mutex_lock(lock)"


@forks
@pytest.mark.fresh
@pytest.mark.parametrize(
    ("ending", "status"),
    [("", 0), ("timing.report()", -signal.SIGTERM), (NATIVE_WAIT, 128 + signal.SIGTERM)],
    ids=["exit", "SIGTERM in a report", "SIGTERM in a native wait"],
)
def test_the_last_report_gives_up_on_a_stuck_device(ending, status, tmp_path):
    (tmp_path / "job.py").write_text(PRELUDE + STUCK + ending)
    with subprocess.Popen(
        [sys.executable, "-m", "compat_nvtx", "run", "--trace", "trace.json", "job.py"],
        cwd=tmp_path,
        env=processes.environment(),
        text=True,
        **dict.fromkeys(("stdout", "stderr"), subprocess.PIPE),
    ) as job:
        job.stdout.readline()
        if ending:
            with pytest.raises(subprocess.TimeoutExpired):
                job.wait(0.5)
            job.terminate()
        table = job.communicate(timeout=120)[1]
    assert job.returncode == status and "\ndone " in table and "\nbeside " in table
    assert "1 calls are left out: the device had not finished" in table and "wrote " in table
