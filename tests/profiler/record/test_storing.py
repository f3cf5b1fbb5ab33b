"""Files of every released format open whole, and a damaged one is refused."""

import json
import re

import pytest

from compat_nvtx.profiler.record import storing
from compat_nvtx.util.errors import InputError
from support import processes


def rows_of(path):
    return storing.load(path).rows


def as_json(value):
    return json.loads(json.dumps(value, default=vars))


def only_the_fields_of(stored, opened):
    if isinstance(stored, dict):
        return {field: only_the_fields_of(value, opened[field]) for field, value in stored.items()}
    if isinstance(stored, list):
        return [only_the_fields_of(*pair) for pair in zip(stored, opened, strict=True)]
    return opened


@pytest.mark.parametrize("name", ["timing-2", "timing-3", "timing-3-costs", "timing-4"])
def test_the_later_formats_of_records_open_whole(name):
    stored = processes.TESTS / "data" / f"{name}.json"
    rows = json.loads(re.sub(r'"/[^"]*/([^"/]*:\d+")', r'"\1', stored.read_text()))["rows"]
    for measured in filter(None, (row.get("measured") for row in rows)):
        for field in ("timed_scale", "is_uneven"):  # costs are no longer scaled
            measured.pop(field, None)
    assert only_the_fields_of(rows, as_json(rows_of(stored))) == rows != []


def test_an_earlier_file_gets_the_kinds_of_its_rows():
    rows = {row.path[-1]: row for row in rows_of(processes.TESTS / "data" / "timing-3-costs.json")}
    fused = rows["mixed: squash + scale (backward)"]
    assert (fused.kind, fused.phase, fused.parts) == ("mixed", "backward", (("squash",), ("scale",)))
    kinds = [rows[name].kind for name in ("model (eval) [2, 1, 16]", "(outside ranges)", "backward")]
    assert kinds == ["shape", "outside", "range"]


def test_the_first_format_of_records_still_opens(tmp_path):
    stored = processes.TESTS / "data" / "timing-1.json"
    assert [(row.path, row.count) for row in rows_of(stored)] == [
        (("step",), 3),
        (("step", "attn"), 6),
    ]
    assert all(row.host_ms == row.total_ms for row in rows_of(stored))
    (tmp_path / "device.json").write_text(stored.read_text().replace('"cpu"', '"cuda"'))
    assert [(row.clock, row.host_ms) for row in rows_of(tmp_path / "device.json")] == [("cuda", None)] * 2
    (tmp_path / "newer.json").write_text(json.dumps(json.loads(stored.read_text()) | {"version": 99}))
    with pytest.raises(InputError, match="newer"):
        rows_of(tmp_path / "newer.json")


@pytest.mark.parametrize(
    "damage", [lambda rows: rows[::-1], lambda rows: rows * 2, lambda rows: [rows[0] | {"count": -1}]]
)
def test_damaged_rows_are_refused(damage, tmp_path):
    content = json.loads((processes.TESTS / "data" / "timing-1.json").read_text())
    (tmp_path / "t.json").write_text(json.dumps(content | {"rows": damage(content["rows"])}))
    with pytest.raises(InputError, match="damaged"):
        rows_of(tmp_path / "t.json")


@pytest.mark.parametrize(
    ("cause", "status", "now"),
    [("signal", 143, "vanished"), ("vanished", 137, "vanished"), ("vanished", None, "running")],
)
def test_the_endings_of_the_fourth_format(cause, status, now, tmp_path):
    content = json.loads((processes.TESTS / "data" / "timing-4.json").read_text())
    assert storing.load(processes.TESTS / "data" / "timing-4.json").ending.is_out_of_memory
    content["ending"]["cause"], content["origin"]["exit_status"] = cause, status
    (tmp_path / "t.json").write_text(json.dumps(content))
    assert storing.load(tmp_path / "t.json").ending.cause == now
