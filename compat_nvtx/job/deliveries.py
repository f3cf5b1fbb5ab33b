"""Under ``compat-nvtx run``, each process leaves its record in the job's folder, for one report."""

import dataclasses
import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..record.rows import Record
from ..settings import JOB
from ..signals import ignoring
from ..typed_json import from_json
from .cpu_peaks import Interpreter
from .processes import is_running, worker

_FOLDER = os.environ.get(JOB)
_SECONDS_TO_DIE = 8
_began = {os.getpid(): time.time_ns()}


@dataclasses.dataclass(frozen=True)
class Delivery:
    record: Record
    notes: tuple[str, ...] = ()
    trace: str | None = None
    interpreter: Interpreter | None = None
    is_worker: bool = False
    pid: int = 0
    began: int = 0
    ended: int = 0
    steps_ended: int = 0


def of_this_process(
    record: Record, notes: Sequence[str], trace: str | None, interpreter: Interpreter
) -> Delivery:
    return Delivery(
        record,
        tuple(notes),
        trace,
        interpreter,
        is_worker=worker() is not None,
        pid=os.getpid(),
        began=_when_this_process_began(),
        ended=time.time_ns(),
    )


def _when_this_process_began() -> int:
    return _began.setdefault(os.getpid(), time.time_ns())


def _own_file(folder: str, suffix: str) -> Path:
    """The system may give a later process of the job the same id."""
    return Path(folder, f"{os.getpid()}-{_when_this_process_began()}{suffix}")


def announce() -> None:
    """Say that this process has a record, so that its loss is noticed."""
    if _FOLDER:
        with ignoring(OSError):
            _own_file(_FOLDER, ".announced").touch()


def hand_in(delivery: Delivery, *, is_final: bool = True) -> bool:
    """Returns False if this process is of no job, has outlived it, or runs on another machine."""
    if _FOLDER:
        with ignoring(OSError):
            suffix = ".json" if is_final else ".interim"
            unfinished = _own_file(_FOLDER, f"{suffix}.unfinished")
            unfinished.write_text(json.dumps(delivery, default=_fields_of))
            unfinished.replace(_own_file(_FOLDER, suffix))
            return True
    return False


def _fields_of(value: Any) -> dict[str, object]:
    """``dataclasses.asdict`` takes ten times as long."""
    return {name: getattr(value, name) for name in value.__dataclass_fields__}


def wait_for_the_dying(folder: Path) -> None:
    """A signal ends a shell script at once, while a Python that it has started still makes its record."""
    deadline = time.monotonic() + _SECONDS_TO_DIE
    while time.monotonic() < deadline and any(map(_is_awaited, folder.glob("*.announced"))):
        time.sleep(0.05)


def _is_awaited(announcement: Path) -> bool:
    if announcement.with_suffix(".json").exists():
        return False
    return is_running(int(announcement.name.partition("-")[0]))


def collect(folder: Path) -> tuple[list[Delivery], int]:
    """What has been handed in, and how many processes have announced a record and left none."""
    if not folder.is_dir():  # it was cleared away, so the processes have reported themselves
        return [], 0
    closed = folder.rename(folder.with_name("closed"))  # a later process then reports by itself
    files = latest_files(closed)
    still_running = {path.stem for path in closed.glob("*.announced") if _is_awaited(path)}
    found = {path.stem: read(path) for path in files if path.stem not in still_running}
    return list(found.values()), sum(path.stem not in found for path in closed.glob("*.announced"))


def latest_files(folder: Path) -> list[Path]:
    """One for each process."""
    return list({path.stem: path for path in (*folder.glob("*.interim"), *folder.glob("*.json"))}.values())


def read(path: Path) -> Delivery:
    return from_json(Delivery, json.loads(path.read_bytes()), path.name)
