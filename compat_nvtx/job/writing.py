"""Write the files that were asked for, whether ``run`` does that or a process by itself."""

from collections.abc import Callable, Sequence
from pathlib import Path

from .. import files
from ..errors import InputError
from ..record import storing
from ..tables import printable
from .deliveries import Delivery
from .processes import with_tag


class Writer:
    """It notes what it has written, and what it could not. One failure keeps no other file from its place."""

    def __init__(self, is_taken: Callable[[Path], bool]) -> None:
        self.lines: list[str] = []
        self.has_failed = False
        self._is_taken, self.written = is_taken, set[Path]()

    def write_each(self, kind: str, path: str, deliveries: Sequence[Delivery]) -> None:
        """A file for each process. Where the plain name is taken, its own has its id too."""
        for delivery in deliveries:
            if kind == "trace" and delivery.trace is None and delivery.record.has_something():
                self.lines.append(f"Process {delivery.pid} has left no trace for {printable(path)}.")
                continue
            own = with_tag(path, "rank", delivery.record.rank)
            is_taken = own in self.written or self._is_taken(own)
            if is_taken and not delivery.record.has_something():
                continue
            if is_taken or delivery.is_worker:
                own = with_tag(with_tag(path, "pid", delivery.pid), "rank", delivery.record.rank)
            self._write(own, _saver(kind, delivery))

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


def _saver(kind: str, delivery: Delivery) -> Callable[[Path], None]:
    if kind == "trace":
        return lambda path: files.write_atomically(path, delivery.trace or storing.chrome_trace([]))
    save = storing.save_csv if kind == "csv" else storing.save_json
    return lambda path: save(path, delivery.record)
