"""Opening traces and Nsight's files, and saving their records."""

import contextlib
import json
import sqlite3
import sys

import pytest

from compat_nvtx.profiler.timeline import chrome
from compat_nvtx.profiler.timeline.opening import files_among, read_record
from support import processes
from support.program_files import programs_beside
from support.traces import MadeTrace, loading_job, shapes

PROGRAMS = programs_beside(__file__)
PARTS = "compute_ms", "communication_ms", "copy_ms", "idle_ms"


def test_the_saved_record_has_the_timeline_and_reopens(command, tmp_path):
    trace, saved = loading_job(29.5).save(tmp_path / "trace.json"), tmp_path / "record.json"
    first = command("report", trace, "--json", saved)
    (entry,) = json.loads(saved.read_text())["timeline"]
    assert [entry[part] for part in ("step_ms", *PARTS)] == pytest.approx([40, 10, 0, 0, 30])
    assert read_record(saved).timeline == read_record(trace).timeline and command("report", saved) == first


def test_the_page_has_the_split(command, tmp_path):
    command("report", loading_job(29.5), "--html", tmp_path / "t.html")
    assert "Below the split is the idle time" in (tmp_path / "t.html").read_text()


def test_a_report_of_nsight_needs_nsys(command, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "no such file" in command("report", tmp_path / "job.nsys-rep", status=2)
    (tmp_path / "job.nsys-rep").write_bytes(b"NVIDIA")
    assert "nsys export --type=sqlite job.nsys-rep" in command("report", tmp_path / "job.nsys-rep", status=2)


@pytest.mark.nsys
def test_a_report_that_nsys_refuses(command, tmp_path):
    (tmp_path / "job.nsys-rep").write_bytes(b"NVIDIA")
    assert "nsys could not export" in command("report", tmp_path / "job.nsys-rep", status=2)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:5000], "damaged"),
        (lambda data: data[:16] + b"?" * 5000, "damaged"),
        (lambda data: data.replace(b"eventType", b"eventKind"), "damaged"),
        (lambda data: data.replace(b"NVTX_EVENTS", b"SOME_OTHERS"), "no op, kernel or range"),
    ],
    ids=["cut off", "overwritten", "another column", "another program's"],
)
def test_a_bad_database_names_its_cause(command, tmp_path, damage, cause):
    with contextlib.closing(sqlite3.connect(path := tmp_path / "a job?.sqlite")) as database:
        database.executescript(
            "CREATE TABLE StringIds (id, value);"
            "CREATE TABLE NVTX_EVENTS"
            " (eventType, start, end, globalTid, endGlobalTid, domainId, text, textId);"
            "INSERT INTO NVTX_EVENTS VALUES (59, 10, 5000, 1, NULL, 0, 'work', NULL);"
        )
    assert "\nwork " in command("report", path)
    path.write_bytes(damage(path.read_bytes()))
    assert cause in command("report", path, status=2)


def test_in_a_folder_an_export_stands_for_its_report(command, tmp_path):
    assert "is a folder with no file" in command("report", tmp_path, status=2)
    for name in "a.nsys-rep", "a.sqlite", "b.nsys-rep":
        (tmp_path / name).touch()
    assert files_among([str(tmp_path)]) == [str(tmp_path / "a.sqlite"), str(tmp_path / "b.nsys-rep")]


@pytest.mark.fresh
@pytest.mark.parametrize("verb", ["report", "compare"])
def test_a_trace_is_read_without_torch(command, tmp_path, verb):
    trace = MadeTrace()
    for number in range(6):
        trace.step(number, now := number * 5, 5)
        trace.range("model", now, 1)
        trace.launch(now + 0.1, ("gemm", now + 0.2, 3), op="aten::mm", **shapes(4096))
        trace.launch(now + 0.2, ("mul", now + 3.2, 1), op="aten::mul", **shapes(4096))
    arguments = verb, *[trace.save(tmp_path / "t.json")] * (2 if verb == "compare" else 1)
    done = processes.run(PROGRAMS / "reports_without_torch.py", *arguments, from_scratch=True, on=False)
    assert done.stdout == f"{command(*arguments)}status: 0 torch: False\n"


@pytest.mark.parametrize("is_a_terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal(tmp_path, capsys, monkeypatch, is_a_terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_a_terminal)
    monkeypatch.setattr(chrome, "_EVENTS_BETWEEN_SIGNS", 10)
    read_record(loading_job(5).save(tmp_path / "t.json"))
    out, shown = capsys.readouterr()
    assert not out and bool(shown) == is_a_terminal
    assert not shown or ("Reading t.json: 20 events" in shown and shown.endswith("\r\x1b[K"))
