"""The process of ``compat-nvtx run``: ``python -m compat_nvtx.timing.child FLAGS PROGRAM [ARGS]``."""

import atexit
import os
import signal
import sys

from .. import launch
from ..ranges.modules import annotate_every_model
from ..ranges.third_party import patch_nvtx
from .at_exit import finish


def _report_and_end(number: int, frame: object) -> None:
    """Schedulers, torchrun and nsys end a job with SIGTERM, which would skip the report."""
    finish()
    signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)


def _let_workers_die() -> None:
    """A Python handler would wait for the end of whatever native call a terminated worker is stuck in."""
    if signal.getsignal(signal.SIGTERM) is _report_and_end:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _print_as_python_would(error: BaseException) -> None:
    frames = error.__traceback__ and error.__traceback__.tb_next
    while frames and frames.tb_frame.f_globals.get("__name__") in ("runpy", launch.__name__):
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)


def main(flags: list[str], program: str, arguments: list[str]) -> int:
    if "modules" in flags:
        annotate_every_model()
    if "patch_nvtx" in flags:
        patch_nvtx()
    process = os.getpid()
    atexit.register(lambda: finish(even_if_empty=os.getpid() == process))
    signal.signal(signal.SIGTERM, _report_and_end)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_let_workers_die)
    try:
        (launch.run_module if "module" in flags else launch.run_script)(program, arguments)
    except (Exception, KeyboardInterrupt) as error:
        _print_as_python_would(error)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1].split(","), sys.argv[2], sys.argv[3:]))
