"""Write the requested output files, either from the launcher or from a process that reports on its own.

The main process and each rank have a file of their own. The workers share one, so that a loader which starts
new ones in each epoch does not fill the folder.
"""

import dataclasses
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from ...util import files
from ...util.errors import InputError
from ...util.signals import ignoring
from ...util.tables import printable
from ..record import storing
from ..record.merging import merge_records
from ..record.rows import Record
from .process_results import ProcessResult
from .processes import with_tag

MAX_FILES_BY_PID = 8
"""Beyond this limit, further programs that the job starts are merged into the workers' file."""


class Writer:
    """This writes output files and collects a message for each. One failed write does not stop the others."""

    def __init__(self, is_taken: Callable[[Path], bool], *, is_alone: bool = False) -> None:
        """Create a writer. ``is_taken`` returns whether another process of this job has written a file.

        ``is_alone`` is for a process that writes by itself, and so may be followed by others.
        """
        self._is_alone = is_alone
        self.lines: list[str] = []
        self.has_failed = False
        self._is_taken, self.written = is_taken, set[Path]()

    def write_each(self, kind: str, path: str, results: Sequence[ProcessResult]) -> None:
        """Write the results as files of one kind. If processes share a rank, the first gets its file."""
        workers, files_by_pid = [], len(self._taken_by_pid(path))
        for result in results:
            record = result.record
            if kind == "trace" and result.trace is None and record.has_something():
                if not result.is_worker or record.rank is not None:
                    self.lines.append(f"Process {result.pid} has left no trace for {printable(path)}.")
                self.has_failed |= not result.is_worker
                continue
            own = with_tag(path, "rank", record.rank)
            is_taken = own in self.written or self._is_taken(own)
            if not is_taken and (record.rank is not None or not result.is_worker):
                self._write(own, _saver(kind, result))
            elif not record.has_something():
                continue
            elif result.is_worker or files_by_pid >= MAX_FILES_BY_PID:
                workers.append(result)
            else:
                files_by_pid += 1
                by_pid = with_tag(with_tag(path, "pid", result.pid), "rank", record.rank)
                self._write(by_pid, _saver(kind, result))
        if workers:
            self._write_together(kind, with_tag(path, "workers", ""), workers)

    def _taken_by_pid(self, path: str) -> list[Path]:
        start = f"{Path(path).stem}.pid"
        with ignoring(OSError):
            found = (file for file in Path(path).parent.iterdir() if file.name.startswith(start))
            return [file for file in found if file.suffix == Path(path).suffix and self._is_taken(file)]
        return []

    def _write_together(self, kind: str, path: Path, workers: list[ProcessResult]) -> None:
        """Merge the workers' results into one file, including what earlier workers wrote there."""
        # A CSV file cannot be read back, so the record is kept beside it.
        record_path = path.with_name(f".{path.name}.json") if kind == "csv" else path
        if self._is_taken(path):
            with ignoring(InputError, OSError):
                if kind == "trace":
                    workers = [ProcessResult(Record(()), trace=path.read_text()), *workers]
                else:
                    workers = [ProcessResult(storing.load(record_path)), *workers]
        record = merge_records([each.record for each in workers])
        traces = [each.trace for each in workers if each.trace and kind == "trace"]
        events = (event for trace in traces for event in json.loads(trace)["traceEvents"])
        together = ProcessResult(dataclasses.replace(record, rank=None), trace=storing.chrome_trace(events))
        self._write(path, _saver(kind, together))
        if self._is_alone and record_path != path and not files.is_a_stream(path):
            with ignoring(InputError):  # a failure of the main file was already reported
                storing.save_json(record_path, record)

    def write_text(self, path: Path, text: str) -> None:
        self._write(path, lambda to: files.write_atomically(to, text))

    def _write(self, path: Path, save: Callable[[Path], None]) -> None:
        if not files.is_a_stream(path):
            self.written.add(path)
        try:
            save(path)
            self.lines.append(f"wrote {printable(path)}")
        except InputError as error:
            self.lines.append(f"compat_nvtx: {printable(error)}")
            self.has_failed = True


def _saver(kind: str, result: ProcessResult) -> Callable[[Path], None]:
    if kind == "trace":
        return lambda path: files.write_atomically(path, result.trace or storing.chrome_trace([]))
    save = storing.save_csv if kind == "csv" else storing.save_json
    return lambda path: save(path, result.record)
