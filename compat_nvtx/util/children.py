"""Run a child process to completion, and clean up after it."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

from .signals import ignoring, reraise_from_handler

_STDERR = 2


class ChildError(Exception):
    """The child process could not be started, or it failed."""


class ChildTimeout(ChildError):
    """The child process did not finish within its timeout."""


def run_child(
    command: Sequence[str],
    *,
    timeout: float | None = 60,
    variables: Mapping[str, str] | None = None,
    is_the_users: bool = False,
    is_done: Callable[[], bool] | None = None,
) -> list[str]:
    """Run ``command`` and return its output lines. Any workers that it started are killed when it ends.

    If ``is_the_users`` is true, it inherits our stdin, and its output goes to our stderr instead. Once
    ``is_done`` returns true, the child is killed and its exit status is ignored.
    """
    try:
        child = subprocess.Popen(
            command,
            env=variables,
            stdin=None if is_the_users else subprocess.DEVNULL,
            stdout=_STDERR if is_the_users else subprocess.PIPE,
            stderr=None if is_the_users else subprocess.PIPE,
            text=True,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        reraise_from_handler(error)
        raise ChildError(str(error)) from None
    with child:
        try:
            if is_done is not None and _is_done_in_time(child, is_done, timeout):
                return []
            output, complaints = child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise ChildTimeout(f"no answer within {timeout:g} seconds") from None
        finally:
            _end_with_its_workers(child)
    if child.returncode:
        raise ChildError((complaints or "").strip().rpartition("\n")[2] or _ending(child.returncode))
    return (output or "").splitlines()


def _is_done_in_time(
    child: "subprocess.Popen[str]", is_done: Callable[[], bool], timeout: float | None
) -> bool:
    began = time.monotonic()
    while child.poll() is None and not is_done():
        if timeout is not None and time.monotonic() > began + timeout:
            raise subprocess.TimeoutExpired(child.args, timeout)
        time.sleep(0.02)
    return is_done()


def _end_with_its_workers(child: "subprocess.Popen[str]") -> None:
    with ignoring(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(child.pid, signal.SIGKILL)
        else:
            child.kill()


def _ending(status: int) -> str:
    return f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exit status {status}"
