"""Bring a timing file of an earlier format up to today's. No other module knows of those formats."""

import dataclasses
import re
from pathlib import PureWindowsPath
from typing import Any

from ...kinds import COLLECTIVE, GARBAGE, MIXED, OUTSIDE, OVERFLOW, REPLAY, Phase, suffix_of
from ...util.blanking import blanked_line
from ...util.signals import ignoring
from ...util.typed_json import from_json
from .rows import Compilations, Record, Row, top_rows
from .sources import with_sources
from .steady import with_steady_times

_OUR_ROWS = {title.name: title.kind.role for title in (OUTSIDE, GARBAGE, REPLAY, OVERFLOW)}
_SHAPE = re.compile(r"(.*) \[(?:other shapes|[\d*, ]*)\]")


def upgraded(content: dict[str, Any], version: int, where: str) -> Record:
    """Parse the JSON of a timing file of any format version into a current ``Record``."""
    short_files = _take_short_files(content) if version <= 3 else {}
    if version == 4:
        _rename_endings(content)
    if version <= 4 and isinstance(costs := content.get("costs"), dict):
        costs["counted_by"] = "0.3" if costs.pop("counting", 1) == 2 else "0.2"
    if version <= 4:
        _without_guesses(content)
    record = from_json(Record, content, where)
    if version <= 1:
        record = dataclasses.replace(record, rows=_with_host_and_steady_times(record.rows))
        compiling = sum(row.compile_ms for row in top_rows(record.rows))
        record = dataclasses.replace(record, compilations=Compilations(compiling))
    if version <= 3:
        record = dataclasses.replace(record, rows=tuple(map(_with_kind, record.rows)))
        record = _without_secrets(record, short_files)
    return record


def _dicts(value: object) -> list[dict[str, Any]]:
    """Return the objects in a JSON value. Anything else is left for the parser to refuse."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def _without_guesses(content: dict[str, Any]) -> None:
    """Convert or drop the estimates that formats up to 4 stored, as they had no step log.

    Those formats scaled costs, estimated a CPU's memory and timed the machine's speed.
    """
    content.pop("pace", None)
    usual_step_ms, functions = content.pop("usual_step_ms", None), _dicts(content.pop("outside", None))
    for step in _dicts(content.get("whole_step")):
        step["mean_ms"] = usual_step_ms or step.get("mean_ms")
    for row in _dicts(content.get("rows")):
        for measured in _dicts(row.get("measured")):
            measured.pop("timed_scale", None), measured.pop("is_uneven", None)
        if functions and row.get("path") == [OUTSIDE.name]:
            with ignoring(KeyError, TypeError):
                content["hot_lines"] = [_hot_line(each, row["self_ms"]) for each in functions]
    for costs in _dicts(content.get("costs")):
        for memory in _dicts(costs.get("memory")):
            memory["is_lower_bound"] = bool(memory.pop("margin", 0))


def _hot_line(function: dict[str, Any], outside_ms: float) -> dict[str, object]:
    source = {"line": f"{function['file']}:{function['line']}", "text": ""}
    return {"path": [], "ms": function["share"] * outside_ms, "function": function["name"], "source": source}


def _rename_endings(content: dict[str, Any]) -> None:
    """Update the ending of format 4, which had a cause "signal" but no cause "running".

    There, only a missing exit status showed that a job was still running.
    """
    ending, origin = content.get("ending"), content.get("origin")
    if isinstance(ending, dict) and isinstance(origin, dict):
        if ending.get("cause") == "signal":
            ending["cause"] = "vanished"
        elif ending.get("cause") == "vanished" and origin.get("exit_status") is None:
            ending["cause"] = "running"


def _with_host_and_steady_times(rows: tuple[Row, ...]) -> tuple[Row, ...]:
    with_host = [
        dataclasses.replace(row, host_ms=row.total_ms) if row.clock == "cpu" else row for row in rows
    ]
    try:
        return tuple(with_steady_times(with_host, {}))
    except KeyError:  # the rows are out of order, which the caller reports
        return rows


def _with_kind(row: Row) -> Row:
    """Infer a row's kind and phase from its name. A user's range with one of our names is taken for ours."""
    if not row.path:
        return row
    phases: list[Phase] = ["backward", "recompute"]
    for phase in phases:
        if row.path[-1].endswith(suffix_of(phase)):
            row = dataclasses.replace(row, phase=phase)
    if row.stem in _OUR_ROWS:
        return dataclasses.replace(row, kind=_OUR_ROWS[row.stem])
    if row.stem.startswith(MIXED):
        parts = tuple(tuple(part.split("/")) for part in row.stem.removeprefix(MIXED).split(" + "))
        return dataclasses.replace(row, kind="mixed", parts=parts)
    if row.stem.startswith(COLLECTIVE):
        return dataclasses.replace(row, kind="collective")
    if shape := _SHAPE.fullmatch(row.stem):
        return dataclasses.replace(row, kind="shape", parts=((shape[1],),))
    return row


def _take_short_files(content: dict[str, Any]) -> dict[str, str]:
    """Remove the short path that formats up to 3 stored with each line, and map full paths to them."""
    costs, found = content.get("costs"), {}
    if isinstance(costs, dict) and isinstance(costs.get("sources"), list):
        for source in costs["sources"]:
            if isinstance(source, dict):
                long, short = str(source.get("line")), str(source.pop("short", ""))
                found[long.rpartition(":")[0]] = short.rpartition(":")[0]
    return found


def _without_secrets(record: Record, short_files: dict[str, str]) -> Record:
    if record.costs is None:
        return record
    texts = {source.line: blanked_line(source.text) for source in record.costs.sources}
    return with_sources(
        record,
        short_file=lambda file: short_files.get(file) or PureWindowsPath(file).name,
        text_at=lambda line: texts.get(line, ""),
    )
