"""The process of ``compat-nvtx run``: ``python -m compat_nvtx.timing.child FLAGS PROGRAM [ARGS]``."""

import atexit
import os
import signal
import sys

from .. import launch
from ..ranges.every_model import annotate_every_model
from ..ranges.third_party import patch_nvtx
from . import auto
from .at_exit import finish
from .termination import report_at_sigterm


def _print_as_python_would(error: BaseException) -> None:
    frames = error.__traceback__ and error.__traceback__.tb_next
    while frames and frames.tb_frame.f_globals.get("__name__") in ("runpy", launch.__name__):
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)


def main(flags: list[str], program: str, arguments: list[str]) -> int:
    if "auto" in flags:
        auto.activate()
    elif "modules" in flags:
        annotate_every_model()
    if "patch_nvtx" in flags or "auto" in flags:
        patch_nvtx()
    process = os.getpid()
    atexit.register(lambda: finish(even_if_empty=os.getpid() == process))
    report_at_sigterm()
    try:
        (launch.run_module if "module" in flags else launch.run_script)(program, arguments)
    except (Exception, KeyboardInterrupt) as error:
        _print_as_python_would(error)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1].split(","), sys.argv[2], sys.argv[3:]))
