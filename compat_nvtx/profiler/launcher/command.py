"""Build the command that ``compat-nvtx run`` starts from its remaining arguments."""

import os
import shutil
import sys
from collections.abc import Sequence

from ...util.errors import InputError


def command_for(words: Sequence[str], *, is_module: bool) -> list[str]:
    """Return the argv for ``words``: a script or module with its arguments, or ``--`` and any command."""
    is_command = words[:1] == ["--"]
    if is_command:
        words = words[1:]
    if not words:
        raise InputError("give a script, -m and a module, or -- and a command")
    if is_module:
        return [*_python(), "-m", *words]
    is_a_script = words[0].endswith(".py") and os.path.exists(words[0])
    if is_command and not is_a_script and (shutil.which(words[0]) or words[0].endswith(".sh")):
        return list(words)
    if os.path.exists(words[0]):
        return [*_python(), "--", *words] if words[0].startswith("-") else [*_python(), *words]
    if is_command:
        raise InputError(f"there is no command or file {words[0]}")
    raise InputError(
        f"there is no file {words[0]}; for a module, use -m, and for a command, put -- before it"
    )


def _python() -> list[str]:
    """Return this interpreter's argv, keeping the flags from ``python FLAGS -m compat_nvtx``."""
    flags = sys.orig_argv[1 : -len(sys.argv)]
    if not (flags and flags[-1].startswith("-") and flags[-1].endswith("m")):
        return [sys.executable]
    if sys.flags.ignore_environment or sys.flags.no_site:
        raise InputError("a Python that is started with -I, -E or -S cannot be timed")
    *others, last = flags
    if last != "-m":  # as in -um
        others.append(last.removesuffix("m"))
    return [sys.executable, *others]
