"""``compat_nvtx.bench`` and ``compat-nvtx compare``."""

import csv
import dataclasses
import getpass
import json
import os
import socket
import sys
import time

import pytest
import torch

from compat_nvtx import bench
from compat_nvtx.bench import measuring
from compat_nvtx.bench.circumstances import anonymous
from compat_nvtx.bench.results import from_samples
from compat_nvtx.cli import main
from compat_nvtx.profiler import machine
from compat_nvtx.util.errors import InputError
from support import processes

STORED = processes.TESTS / "data" / "benchmark-1.json"


def test_time_func_is_the_mean_with_the_devices_work(monkeypatch):
    now, queue = [0.0], []

    def synchronize(device):
        now[0] += sum(queue)
        queue.clear()

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    monkeypatch.setattr("compat_nvtx.internals.cuda.devices_with_a_context", lambda: [0])
    monkeypatch.setattr(torch.cuda, "synchronize", synchronize)
    kernels = iter([100] * 25 + [1] * 49 + [51])
    assert bench.time_func(lambda: queue.append(next(kernels))) == 2
    assert next(kernels, None) is None


def test_measure(tmp_path, monkeypatch):
    monkeypatch.setattr(measuring, "_clock", lambda: sum(spent))
    spent, order, engine = [], [], tmp_path / "engine"
    engine.write_bytes(bytes(123))

    def infer():
        spent.append(2 if "infer" in order else 50)
        order.append("infer")

    result = bench.measure(
        infer, 2, 5, items_per_call=8, load_engine=lambda: order.append(spent.append(10)), engine_file=engine
    )
    assert order == [None] + ["infer"] * 8
    assert (result.name, result.samples, result.engine_file_bytes) == ("infer", 5, 123)
    assert (result.first_call_seconds, result.engine_load_seconds) == (50, 10)
    assert 2 == result.min_seconds == result.median_seconds == pytest.approx(8 / result.throughput)
    assert result.session.torch == torch.__version__ and result.session.start <= result.session.end
    assert (result.peak_gpu_bytes is None) != torch.cuda.is_initialized()
    bench.write_json(tmp_path / "a.json", result)
    assert bench.read_json(tmp_path / "a.json") == [result]


def test_blocks_keep_torchs_threads():
    seen, threads = set(), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert bench.measure(lambda: seen.add(torch.get_num_threads())).samples >= 10 and seen == {2}
    finally:
        torch.set_num_threads(threads)


@pytest.mark.skipif(not os.access("/proc/self/clear_refs", os.W_OK), reason="needs Linux's resettable peak")
def test_peak_memory_is_that_of_the_measurement():
    large, small = (bench.measure(lambda size=size: b"x" * size, 0, 1) for size in (200 * 2**20, 1))
    assert large.peak_cpu_bytes > small.peak_cpu_bytes + 100 * 2**20 and small.iqr_seconds is None


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"func": 3}, "callable"),
        ({"iters": 0}, "iters"),
        ({"warm_up": 1.5}, "warm_up"),
        ({"engine_file": "gone"}, "gone"),
    ],
)
def test_bad_arguments(arguments, complaint):
    with pytest.raises((TypeError, ValueError, InputError), match=complaint):
        bench.measure(**{"func": int, **arguments})


def test_identity_only_on_request(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "someuser")
    monkeypatch.setattr(socket, "gethostname", lambda: "somehost")
    monkeypatch.setattr(socket, "gethostbyname", lambda name: "192.0.2.1")
    monkeypatch.setattr(
        sys, "orig_argv", ["/home/someuser/bin/python", "a.py", "--master=somehost", "192.0.2.1:80"]
    )
    hidden, shown = (bench.measure(int, 0, 1, identify=identify).session for identify in (False, True))
    assert (hidden.user, hidden.host, hidden.address) == (None, None, None)
    assert hidden.command == ".../python a.py --master=HOST ADDRESS:80"
    assert (shown.user, shown.host, shown.address) == ("someuser", "somehost", "192.0.2.1")
    assert anonymous("--out=/data/team/a.json", None, None) == "--out=.../a.json"


@pytest.mark.parametrize("visible", [None, [["b", {"name": "B", "memory_bytes": 5, "capability": "8.7"}]]])
def test_gpus_and_their_clocks(tmp_path, monkeypatch, visible):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(
        "#!/bin/sh\necho 'GPU-a, 580.1, 2, [N/A], [N/A], [N/A], A, Inc'\n"
        "echo 'GPU-b, 580.1, 4, 900, 1980, 2619, B'"
    )
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(machine, "_gpus_of_torch", lambda: visible)
    session = bench.measure(int, 0, 1).session
    every = (bench.Gpu("A, Inc", 2 << 20), bench.Gpu("B", 4 << 20, None, 900, 1980, 2619))
    assert session.gpus == ((bench.Gpu("B", 5, "8.7", 900, 1980, 2619),) if visible else every)
    assert (session.driver, session.git_commit) == ("580.1", None)


def test_the_first_format_still_opens_and_exports(tmp_path):
    (result,) = bench.read_json(STORED)
    bench.write_csv(tmp_path / "a.csv", [dataclasses.replace(result, name="=cmd()")])
    with (tmp_path / "a.csv").open(newline="") as file:
        (row,) = csv.DictReader(file)
    assert (row["name"], row["samples"], row["torch"], row["user"]) == ("'=cmd()", "5", "'2.13.0+cpu", "")
    with pytest.raises(InputError, match="2 results named 'matmul'"):
        bench.write_json(tmp_path / "a.json", [result, result])


@pytest.fixture
def compare(tmp_path, capsys):
    session = bench.read_json(STORED)[0].session

    def run(before, after, *options, status, **changes):
        for name, samples, changed in (("a", before, {}), ("b", after, changes)):
            where = dataclasses.replace(session, **changed)
            bench.write_json(
                tmp_path / name, [from_samples(key, times, where) for key, times in samples.items()]
            )
        assert main(["compare", str(tmp_path / "a"), str(tmp_path / "b"), *options]) == status
        return "".join(capsys.readouterr())

    return run


def test_compare_shows_ratios_noise_and_environments(compare):
    before = {"steady": [1, 1, 1], "noisy": [1, 2, 3], "gone": [1]}
    after = {"noisy": [2, 2.4, 4], "steady": [1.1, 1.1, 1.1]}
    lines = compare(before, after, status=0, torch="2.99").splitlines()
    assert lines[1].split()[-3:] == ["1.100", "+-0.000", "slower"] and lines[2].endswith("within noise")
    assert "Only in A: gone" in lines and lines[-1].split() == ["torch", "2.13.0+cpu", "2.99"]
    assert compare(before, after, "--fail-above", "5%", status=1).endswith("slower: steady\n")
    assert "are the same" in compare(before, after, "--fail-above", "15", status=0)
    assert "eager -> compiled" in compare({"eager": [2]}, {"compiled": [1]}, "--fail-above", "0", status=0)
    assert "no result name in common" in compare(before, {"other": [1]}, status=2)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda record: record.update(version=2), "newer"),
        (lambda record: record.update(format="compat_nvtx timing"), "another kind"),
        (lambda record: record["results"][0]["session"].update(colour=1), "unknown field 'colour'"),
        (lambda record: record["results"][0].pop("median_seconds"), "lacks the field 'median_seconds'"),
        (lambda record: record["results"][0].update(median_seconds=float("nan")), "median_seconds should be"),
        (lambda record: record["results"][0].update(median_seconds=-1), "negative"),
    ],
)
def test_a_bad_record_is_named(tmp_path, capsys, change, complaint):
    change(record := json.loads(STORED.read_text()))
    (tmp_path / "bad.json").write_text(json.dumps(record))
    assert main(["compare", str(STORED), str(tmp_path / "bad.json")]) == 2
    assert complaint in (message := capsys.readouterr().err) and "bad.json" in message


@pytest.mark.fresh
def test_our_benchmarks_run_and_leave_a_record(tmp_path):
    script, record = processes.ROOT / "benchmarks" / "run.py", tmp_path / "record.json"
    done = processes.run(script, "--quick", "--only", "ranges", "--json", record)
    assert "| nvtx.annotate |" in done.stdout
    assert "empty with / timing / compat_nvtx on" in [result.name for result in bench.read_json(record)]
