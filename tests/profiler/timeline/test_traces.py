"""Chrome traces of torch's profiler: real ones of a CPU, and small ones with the shapes of a GPU's."""

import gzip
import json

import pytest
import torch

from compat_nvtx import timing
from compat_nvtx.cli import main
from compat_nvtx.profiler.timeline import opening
from compat_nvtx.util.errors import InputError

MIB = 1 << 20


def span(category, name, start, duration, thread=1, **details):
    details = {key.replace("_", " "): value for key, value in details.items()}
    return {
        "ph": "X",
        "cat": category,
        "name": name,
        "pid": 9,
        "tid": thread,
        "ts": start,
        "dur": duration,
        "args": details,
    }


def kernel(name, number, launched, duration, thread=1, category="kernel"):
    on_device = span(category, name, 10**6, duration, thread=7, correlation=number)
    return [on_device, span("cuda_runtime", "cudaLaunchKernel", launched, 1, thread, correlation=number)]


def matmul(start, thread=1, **details):
    shapes = {"Input_Dims": [[512, 256], [256, 128]], "Input_type": ["c10::BFloat16"] * 2}
    return [
        span("cpu_op", "aten::mm", start, 10, thread, **shapes, **details),
        *kernel("gemm", start, start + 5, 40, thread),
    ]


def memory(time, size, in_all, address=1):
    details = {"Bytes": size, "Total Allocated": in_all, "Addr": address, "Device Type": 1, "Device Id": 0}
    return {"ph": "i", "name": "[memory]", "pid": 9, "tid": 1, "ts": time, "args": details}


def training_step(start, number):
    node = {"Sequence_number": number, "Fwd_thread_id": 1}
    return [
        span("user_annotation", f"ProfilerStep#{number}", start, 1000),
        span("python_function", "/home/someone/project/train.py(7): step", start + 1, 900),
        span("python_function", "nn.Module: Linear_3", start + 10, 100),
        *matmul(start + 20, Sequence_number=number),
        memory(start + 22, MIB, 101 * MIB),
        span("user_annotation", "backward", start + 200, 300),
        span("cpu_op", "autograd::engine::evaluate_function: MmBackward0", start + 210, 100, thread=2),
        span("cpu_op", "MmBackward0", start + 211, 90, thread=2, **node),
        *matmul(start + 220, thread=2),
        *matmul(start + 240, thread=2),
        memory(start + 600, -MIB, 100 * MIB),
        *kernel("Memcpy DtoH (Device -> Pinned)", start + 700, start + 700, 3, category="gpu_memcpy"),
        span("overhead", "Activity Buffer Request", start + 800, 50, thread=0),
    ]


@pytest.fixture
def saved(tmp_path):
    def save(events, name="trace.json", encoding="utf-8"):
        content = {"deviceProperties": [{"name": "NVIDIA L4"}], "traceEvents": events}
        data = json.dumps(content).encode(encoding)
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return str(tmp_path / name)

    return save


GPU = [*training_step(1000, 1), *training_step(2000, 2), kernel("earlier", 5, 0, 1000)[0]]


@pytest.mark.parametrize(
    ("name", "encoding"), [("t.json", "utf-8"), ("t.json.gz", "utf-8"), ("t.json", "utf-16")]
)
def test_every_kernel_is_in_a_row(saved, name, encoding):
    record = opening.read_record(saved(GPU, name, encoding))
    flops = 2 * 512 * 256 * 128
    assert {"/".join(row.path): (row.count, round(row.total_ms * 1e3), row.flops) for row in record.rows} == {
        "Linear": (2, 80, flops),
        "backward": (2, 160, 2 * flops),
        "backward/Linear (backward)": (2, 160, 2 * flops),
        "(outside ranges)": (2, 1006, None),
    }
    assert (record.step_count, record.whole_step.host_ms, record.costs.memory.peak.size) == (2, 2, 101 * MIB)
    assert record.rows[0].kernels[0].lines == ("train.py:7",) and "someone" not in repr(record)
    assert {peak.kind: peak.per_second for peak in record.costs.peaks} == {"bfloat16": 121e12, "bytes": 300e9}


def test_the_commands_take_a_trace(saved, tmp_path, capsys):
    trace, bare = (
        saved(GPU),
        saved([span("cpu_op", "aten::mm", 1, 10), *kernel("gemm", 1, 2, 40)], "bare.json"),
    )
    assert main(["report", trace, "--range", "Linear", "--html", str(tmp_path / "t.html")]) == 0
    assert "aten::mm  bfloat16[512, 256], bfloat16[256, 128]" in capsys.readouterr().out
    assert main(["compare", trace, trace, "--fail-above", "0"]) == main(["report", bare]) == 0
    assert "more with record_shapes=True (FLOPs and bytes), profile_memory=True" in capsys.readouterr().out
    assert timing.read_json(bare)[0].flops is None


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"traceEvents": [{"ph": "X", "cat": "cpu_op", "ts": 1', "no op, kernel or range"),
        ('{"traceEvents": [{"ph": "X", "cat": oops}, {"ph": "X"}]}', "damaged"),
        ('{"traceEvents": [{"ph": "X", "cat": "cpu_op", "ts": "soon", "dur": 1}]}', "damaged"),
        ('{"traceEvents": []}', "no op, kernel or range"),
    ],
)
def test_a_bad_trace_names_its_cause(tmp_path, text, cause):
    (tmp_path / "t.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        timing.read_json(tmp_path / "t.json")


@pytest.mark.parametrize("name", ["t.json", "t.json.gz"])
def test_the_limit_is_of_the_unpacked_size(saved, name, monkeypatch):
    monkeypatch.setattr(opening, "MAX_TRACE_BYTES", 4000)
    with pytest.raises(InputError, match="larger than the limit"):
        timing.read_json(saved(GPU, name))


def test_a_real_trace_has_the_flops_of_a_live_recording(tmp_path):
    model = torch.nn.Sequential(
        torch.nn.Conv1d(2, 4, 3, stride=2), torch.nn.Linear(4, 8), torch.nn.Linear(8, 8)
    )

    def step():
        with torch.profiler.record_function("step"):
            model(torch.ones(3, 2, 9)).sum().backward()

    with torch.profiler.profile(record_shapes=True, profile_memory=True, with_stack=True) as profiler:
        step()
    profiler.export_chrome_trace(str(tmp_path / "t.json"))
    rows = {"/".join(row.path): row for row in timing.read_json(tmp_path / "t.json")}
    assert rows["step"].flops == 2 * (2 * 12 * 24) + 3 * (2 * 12 * 32 + 2 * 12 * 64)
    assert (
        rows["step/Sequential (backward)/Linear.1 (backward)"].flops
        == 2 * rows["step/Sequential/Linear.1"].flops
    )


def test_a_bare_array_of_events_is_a_trace(tmp_path):
    events = training_step(0, 1)
    (tmp_path / "whole.json").write_text(json.dumps({"traceEvents": events}))
    (tmp_path / "array.json").write_text(json.dumps(events))
    assert timing.read_json(tmp_path / "array.json") == timing.read_json(tmp_path / "whole.json")


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_trace_that_is_cut_off_anywhere_is_read_as_far_as_it_goes(is_packed, tmp_path):
    last = span("user_annotation", "step {} é", 5000, 1)
    whole = json.dumps({"distributedInfo": {"rank": 3}, "traceEvents": [*training_step(0, 1), last]}).encode()
    data = gzip.compress(whole, compresslevel=0)[:-8] if is_packed else whole
    for missing in range(1, len(json.dumps(last))):
        (tmp_path / "t.json").write_bytes(data[:-missing])
        record = opening.read_record(tmp_path / "t.json")
        assert (record.rank, record.step_count, record.costs.is_partial) == (3, 1, True)
        assert "cut off" in record.costs.notes[0] and any(row.flops for row in record.rows)
