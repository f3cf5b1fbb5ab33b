"""Describe the hardware, software and command with which a benchmark ran."""

import contextlib
import dataclasses
import datetime
import getpass
import os
import platform
import re
import shlex
import socket
import sys
from collections.abc import Callable

import torch

from .. import ranges
from ..profiler import machine
from ..profiler.record.benchmarks import SessionData
from ..util.children import ChildError, run_child


def now() -> str:
    """Return the current UTC time in ISO 8601 format."""
    return datetime.datetime.now(datetime.timezone.utc).isoformat(timespec="milliseconds")


def _or_none(probe: Callable[[], str]) -> str | None:
    with contextlib.suppress(OSError, KeyError, ImportError, UnicodeError):
        return probe()
    return None


def _git(*arguments: str) -> list[str] | None:
    """Return the output lines of a git command, or None if it fails."""
    try:
        return run_child(["git", "--no-optional-locks", *arguments])
    except ChildError:
        return None


def anonymous(argument: str, user: str | None, host: str | None) -> str:
    """Remove absolute folders, IPv4 addresses, and the user and host names from a command-line argument."""
    argument = re.sub(r"(^|=)(?:[A-Za-z]:)?[/\\]\S.*[/\\]", r"\1.../", argument)
    argument = re.sub(r"(?<![\w.])[0-9]{1,3}(\.[0-9]{1,3}){3}(?![\w.])", "ADDRESS", argument)
    for name, stand_in in ((host, "HOST"), (host and host.partition(".")[0], "HOST"), (user, "USER")):
        if name:
            argument = re.sub(rf"(?<![A-Za-z0-9]){re.escape(name)}(?![A-Za-z0-9])", stand_in, argument)
    return argument


def describe_session(start: str, *, identify: bool) -> SessionData:
    """Describe a benchmark that ran from ``start`` until now. It is anonymous unless ``identify`` is true."""
    end, devices = now(), machine.probe_devices()
    process = machine.describe_process()
    user, host = _or_none(getpass.getuser), _or_none(socket.gethostname)
    commit = _git("rev-parse", "HEAD")
    changes = _git("status", "--porcelain", "--untracked-files=no") if commit else None
    session = SessionData(
        start=start,
        end=end,
        os=platform.platform(),
        cpu=process.cpu,
        cpu_count=os.cpu_count(),
        threads=process.threads,
        gpus=devices.gpus,
        driver=devices.driver,
        cuda=torch.version.cuda,
        cudnn=machine.cudnn_version(),
        tensorrt=devices.tensorrt,
        torch_tensorrt=ranges.ENVIRONMENT.torch_tensorrt,
        torch=process.torch,
        python=process.python,
        dla_cores=devices.dla_cores,
        implementation=ranges.IMPLEMENTATION,
        git_commit=commit[0] if commit else None,
        git_dirty=None if changes is None else bool(changes),
        command=shlex.join(
            sys.orig_argv if identify else (anonymous(each, user, host) for each in sys.orig_argv)
        ),
    )
    if not identify:
        return session
    return dataclasses.replace(
        session, user=user, host=host, address=_or_none(lambda: socket.gethostbyname(socket.gethostname()))
    )
