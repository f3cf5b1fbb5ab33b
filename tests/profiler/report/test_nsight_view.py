"""Nsight's table, from literal times."""

from compat_nvtx.profiler.report import text
from compat_nvtx.profiler.report.document import Document
from compat_nvtx.profiler.report.nsight import RangeTimes, Report
from compat_nvtx.profiler.report.nsight_view import nsight_view


def lines_for(names):
    ranges = {name: RangeTimes([1000], [500], busy=400, operations=1) for name in names}
    view = nsight_view(Report(ranges, has_device_work=True, unplaced=0), "job")
    return text.render(Document([view])).splitlines()


def test_a_short_table_keeps_its_names():
    assert [line.split()[:2] for line in lines_for(["layer 0", "layer 1"])[2:4]] == [
        ["layer", "0"],
        ["layer", "1"],
    ]


def test_a_long_table_is_folded_and_cut():
    ops = [f"aten::mm, seq = {number}, op_id = {number}" for number in range(5000)]
    layers = [f"h.{number}.mlp" for number in range(24)]
    lines = lines_for([*ops, *layers, *(f"other{number}" for number in range(100))])
    assert lines[2].split()[:4] == ["aten::mm", "5000", "2.50", "ms"]
    assert lines[3].split()[:2] == ["h.*.mlp", "24"]
    assert len(lines) < 55 and "56 ranges that took less time are left out." in lines
