"""Run a process of our own to its end."""

import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

from .signals import ignoring, reraise_from_handler

_STDERR = 2


class ChildError(Exception):
    """It has not started, or has not ended well."""


class ChildTimeout(ChildError):
    pass


def run_child(
    command: Sequence[str],
    *,
    timeout: float | None = 60,
    variables: Mapping[str, str] | None = None,
    is_the_users: bool = False,
    is_done: Callable[[], bool] | None = None,
) -> list[str]:
    """The lines that ``command`` prints. The workers that it has started end with it.

    If it ``is_the_users`` program, it keeps our input, and whatever it prints goes to our stderr.
    Once ``is_done`` returns True, it is ended, and its status does not count.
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
