"""Reading device work from Nsight's tables: its real schema, our rows, and its scripts as the judge."""

import contextlib
import csv
import importlib
import random
import shutil
import sqlite3
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from compat_nvtx.profiler.timeline import nsight
from compat_nvtx.profiler.timeline.summarising import record_of

pytestmark = [pytest.mark.nsys, pytest.mark.fresh]
KERNEL_NS = 300


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    folder = tmp_path_factory.mktemp("schema")
    for command in (
        "profile -t nvtx -s none --cpuctxsw=none -o empty true",
        "export -t sqlite --lazy=false -o empty.sqlite empty.nsys-rep",
    ):
        subprocess.run(["nsys", *command.split()], cwd=folder, check=True, capture_output=True)
    return folder / "empty.sqlite"


class Recording:
    """Writes what a process would have left in the report. Its clock moves on with each call."""

    def __init__(self, database, process):
        self.database, self.process, self.thread = database, (1 << 48) | (process << 24), 1
        self.now = self.device_free_at = self.last_id = 0

    def insert(self, table, **values):
        required = [row[1] for row in self.database.execute(f"PRAGMA table_info({table})") if row[3]]
        values = dict.fromkeys(required, 0) | values
        marks = ", ".join("?" * len(values))
        self.database.execute(
            f"INSERT INTO {table} ({', '.join(values)}) VALUES ({marks})", [*values.values()]
        )

    def string(self, text):
        return self.database.execute("INSERT INTO StringIds (value) VALUES (?)", [text]).lastrowid

    def tick(self):
        self.now += 10
        return self.now

    @contextlib.contextmanager
    def range(self, name, domain=0):
        start = self.tick()
        yield
        named = {"text": name} if start % 20 else {"textId": self.string(name)}
        thread = self.process | self.thread
        self.insert(
            "NVTX_EVENTS",
            start=start,
            end=self.tick(),
            eventType=59,
            globalTid=thread,
            domainId=domain,
            **named,
        )

    def call(self, name):
        self.last_id += 1
        self.insert(
            "CUPTI_ACTIVITY_KIND_RUNTIME",
            start=self.tick(),
            end=self.tick(),
            nameId=self.string(name),
            globalTid=self.process | self.thread,
            correlationId=self.last_id,
        )

    def work(self, nanoseconds, kind="KERNEL", node=None):
        start = max(self.device_free_at, self.now) + 5
        self.device_free_at = start + nanoseconds
        self.insert(
            f"CUPTI_ACTIVITY_KIND_{kind}",
            start=start,
            end=self.device_free_at,
            graphNodeId=node,
            globalPid=self.process,
            correlationId=self.last_id,
        )

    def launch(self, nanoseconds, kind="KERNEL"):
        self.call("cudaLaunchKernel")
        self.work(nanoseconds, kind)

    @contextlib.contextmanager
    def capture(self, begin="cudaStreamBeginCapture_v10000", end="cudaStreamEndCapture_v10000"):
        self.call(begin)
        yield
        self.call(end)

    def node(self, call, number, original=None):
        self.call(call)
        self.insert(
            "CUDA_GRAPH_NODE_EVENTS",
            start=self.now - 1,
            end=self.now - 1,
            globalTid=self.process | self.thread,
            graphNodeId=number,
            originalGraphNodeId=original,
        )


@pytest.fixture
def database(schema, tmp_path):
    with contextlib.closing(sqlite3.connect(shutil.copy(schema, tmp_path / "report.sqlite"))) as connection:
        yield connection


def read(database):
    return record_of(nsight.read(database), "job.nsys-rep")


def device_times(record):
    """Return the nanoseconds of each range's kernels, by its path."""
    return {"/".join(row.path): round(row.total_ms * 1e6) for row in record.rows if row.kind != "outside"}


def test_ranges_have_the_kernels_that_nsys_stats_gives_them(database, tmp_path):
    choose = random.Random(0)

    def fill(recording, depth):
        for _ in range(choose.randint(1, 4)):
            if depth and choose.random() < 0.6:
                with recording.range(choose.choice("abcdef") * depth, domain=choose.choice((0, 0, 1))):
                    fill(recording, depth - 1)
            else:
                recording.launch(KERNEL_NS, choose.choice(("KERNEL", "MEMCPY", "MEMSET")))

    for process in (7, 8):  # their ids and their times overlap
        recording = Recording(database, process)
        recording.insert(
            "NVTX_EVENTS", eventType=75, text="mine", domainId=1, globalTid=recording.process | 1
        )
        for recording.thread in (1, 2) * 5:
            fill(recording, 3)
    database.commit()
    stats = "stats --report nvtx_gpu_proj_sum --format csv --output theirs report.sqlite"
    subprocess.run(["nsys", *stats.split()], cwd=tmp_path, check=True, capture_output=True)
    with next(tmp_path.glob("theirs*.csv")).open() as file:
        theirs = {
            row["Range"].lstrip(":"): (int(row["Total GPU Ops"]), int(row["Range Instances"]))
            for row in csv.DictReader(file)
        }
    times, calls, record = Counter(), Counter(), read(database)
    for row in record.rows:
        if row.kind != "outside":
            times[row.path[-1]] += round(row.total_ms * 1e6)
            calls[row.path[-1]] += row.count
    assert {name: (times[name] / KERNEL_NS, calls[name]) for name in calls} == theirs and len(theirs) > 20
    assert [each.device for each in record.timeline] == ["GPU 0 of process 7", "GPU 0 of process 8"]


def capture_and_replay(database, *, sees_the_capture=True):
    recording, costs = Recording(database, 7), {"light": 400, "heavy": 600}
    with recording.range("step"):
        with recording.capture():
            for number, name in enumerate(costs if sees_the_capture else (), 1):
                with recording.range(name):
                    recording.node("cudaLaunchKernel", number)
        for number in (1, 2) if sees_the_capture else ():
            recording.node("cudaGraphInstantiateWithFlags", number + 100, original=number)
    for _ in range(5):
        with recording.range("step"):
            with recording.range("tokenise"):
                pass
            recording.call("cudaGraphLaunch")
            for number, cost in enumerate(costs.values(), 101):
                recording.work(cost, node=number)
    return read(database)


def test_replayed_kernels_count_for_the_ranges_of_their_capture(database):
    record = capture_and_replay(database)
    assert device_times(record) == {"step": 5000, "step/light": 2000, "step/heavy": 3000, "step/tokenise": 0}
    assert not record.costs.notes


@pytest.mark.parametrize("api", ["cudaStream{}Capture_v10000", "cuStream{}Capture_v2"])
def test_a_range_that_is_only_around_a_capture_gets_none_of_its_replays(database, api):
    recording = Recording(database, 7)
    with recording.range("warm-up"):
        recording.launch(50)
        for first in (1, 5):
            with recording.range("graph"), recording.capture(api.format("Begin"), api.format("End")):
                with recording.range("forward"):
                    with recording.capture("cudaStreamBeginCaptureToGraph_v12030"):  # a branch of `cond`
                        recording.node("cudaLaunchKernel", first)
                    recording.node("cudaLaunchKernel", first + 1)
                recording.thread = 2  # autograd's
                with recording.range("backward"):
                    recording.node("cudaLaunchKernel", first + 2)
                recording.thread = 1
    with recording.range("step"):
        recording.call("cudaGraphLaunch")
        for node in (1, 2, 3, 5, 6, 7):
            recording.work(100, node=node)
    record = read(database)
    busy = {path: time for path, time in device_times(record).items() if time}
    assert busy == {"warm-up": 50, "step": 600, "step/forward": 400, "step/backward": 200}
    assert not record.costs.notes


def test_a_graph_that_was_built_without_a_capture_is_named(database):
    recording = Recording(database, 7)
    with recording.range("build"):
        recording.node("cudaGraphAddKernelNode", 1)
    recording.call("cudaGraphLaunch"), recording.work(100, node=1)
    record = read(database)
    assert device_times(record) == {"build": 0} and "capture is not in the report" in record.costs.notes[0]


def test_replays_equal_those_of_nsights_recipe(database, monkeypatch):
    pandas = pytest.importorskip("pandas")
    packages = Path(shutil.which("nsys")).resolve().parent / "python" / "packages"
    monkeypatch.syspath_prepend(packages)
    # The package's own start-up needs much that its joins do not.
    for name in ("nsys_recipe", "nsys_recipe.lib"):
        monkeypatch.setitem(sys.modules, name, package := type(sys)(name))
        package.__path__ = [str(packages.joinpath(*name.split(".")))]
    ours = capture_and_replay(database)
    nodes = importlib.import_module("nsys_recipe.lib.cuda").derive_node_df(
        *(
            pandas.read_sql(f"SELECT {query}", database)
            for query in (
                "correlationId, globalTid, start, end, value AS name"
                " FROM CUPTI_ACTIVITY_KIND_RUNTIME JOIN StringIds ON nameId = id",
                "graphNodeId, originalGraphNodeId, globalTid, start, end FROM CUDA_GRAPH_NODE_EVENTS",
                "globalPid, correlationId, graphNodeId, start, end FROM CUPTI_ACTIVITY_KIND_KERNEL",
            )
        )
    )
    for each in nsight._ranges(database):
        if each.name in ("light", "heavy"):
            theirs = nodes[(nodes.start >= each.start) & (nodes.end <= each.end)]
            assert sum(theirs.gpu_end - theirs.gpu_start) == device_times(ours)[f"step/{each.name}"] > 0


def test_a_capture_that_the_report_lacks_is_named(database):
    record = capture_and_replay(database, sees_the_capture=False)
    assert "10 kernels are from CUDA graphs whose capture is not in the report" in record.costs.notes[0]
    assert device_times(record)["step"] == 5000
