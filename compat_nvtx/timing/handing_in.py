"""Under ``compat-nvtx run``, each process leaves its record in the job's folder, for one report."""

import dataclasses
import json
import os
import time
from pathlib import Path

from ..records import from_json
from ..settings import JOB
from ..signals import ignoring, reraise_from_handler
from .origin import Interpreter
from .rows import Record

FOLDER = os.environ.get(JOB)
_SECONDS_TO_DIE = 8
_began = {os.getpid(): time.time_ns()}


@dataclasses.dataclass(frozen=True)
class Delivery:
    record: Record
    notes: tuple[str, ...] = ()
    trace: str | None = None
    is_worker: bool = False
    interpreter: Interpreter | None = None
    pid: int = 0
    began: int = 0
    ended: int = 0


def _own_file(suffix: str) -> Path:
    """The system may give a later process of the job the same id."""
    pid = os.getpid()
    return Path(str(FOLDER), f"{pid}-{_began.setdefault(pid, time.time_ns())}{suffix}")


def announce() -> None:
    """Say that this process has a record, so that its loss is noticed."""
    if FOLDER:
        with ignoring(OSError):
            _own_file(".announced").touch()


def hand_in(delivery: Delivery) -> bool:
    """Returns False if this process has outlived the job, or runs on another machine."""
    unfinished = _own_file(".unfinished")
    delivery = dataclasses.replace(delivery, pid=os.getpid(), began=_began[os.getpid()], ended=time.time_ns())
    try:
        unfinished.write_text(json.dumps(dataclasses.asdict(delivery)))
        unfinished.rename(_own_file(".json"))
    except OSError as error:
        reraise_from_handler(error)
        return False
    return True


def wait_for_the_dying(folder: Path) -> None:
    """A signal ends a shell script at once, while a Python that it has started still makes its record."""
    deadline = time.monotonic() + _SECONDS_TO_DIE
    while time.monotonic() < deadline and any(map(_is_awaited, folder.glob("*.announced"))):
        time.sleep(0.05)


def _is_awaited(announcement: Path) -> bool:
    try:
        return (
            not announcement.with_suffix(".json").exists()
            and os.getpgid(int(announcement.name.partition("-")[0])) > 0
        )
    except (OSError, AttributeError) as error:  # it has died, or this is Windows
        reraise_from_handler(error)
        return False


def collect(folder: Path) -> tuple[list[Delivery], int]:
    """What has been handed in, and how many processes have announced a record and left none."""
    if (
        not folder.is_dir()
    ):  # the job has cleared the temporary files, so its processes have reported themselves
        return [], 0
    closed = folder.rename(folder.with_name("closed"))  # a later process then reports by itself
    found = {
        path.stem: from_json(Delivery, json.loads(path.read_bytes()), path.name)
        for path in closed.glob("*.json")
    }
    return list(found.values()), sum(path.stem not in found for path in closed.glob("*.announced"))
