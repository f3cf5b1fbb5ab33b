"""The options of a command-line audit, and how they reach its subprocesses."""

import ast
import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_REQUEST, _FOLDER = "COMPAT_NVTX_AUDIT", "COMPAT_NVTX_AUDIT_RESULTS"
ENOUGH_CALLS = "enough calls"
"""The name of the file that a process creates to signal that it has reached ``max_calls``."""


@dataclasses.dataclass(frozen=True)
class Request:
    """The target and the options of one ``compat-nvtx audit``.

    The command builds it from its arguments, and passes it to the audited processes in an environment
    variable. ``target`` is a script, ``FILE.py:NAME`` or ``package.module:NAME``.
    """

    target: str
    arguments: Sequence[str] = ()
    backend: str | None = None
    dynamic: bool = False
    fullgraph: bool = False
    export: bool = False
    patch_nvtx: bool = False
    max_calls: int | None = None
    implementation: str | None = None
    options: Sequence[str] = ()
    """The backend's options, each as ``NAME=VALUE``."""
    max_recompiles: int | None = None
    breaks_only: bool = False
    judges_recompiles: bool = False
    """Whether a baseline with recompiles will be read or written."""

    def as_variables(self, folder: str) -> dict[str, str]:
        """Return environment variables that pass this request and the results folder to subprocesses."""
        return {_REQUEST: json.dumps(dataclasses.asdict(self)), _FOLDER: folder}

    @staticmethod
    def from_variables() -> "tuple[Request, Path]":
        """Read the request and the results folder from this process's environment."""
        return Request(**json.loads(os.environ[_REQUEST])), Path(os.environ[_FOLDER])

    def compile_options(self) -> dict[str, Any]:
        """Parse ``options`` into the dict that ``torch.compile`` takes."""
        return {name: _value(text) for name, _, text in (each.partition("=") for each in self.options)}

    def factory(self) -> tuple[str, str] | None:
        """Return the factory's file or module and its name, or None if the target is a script."""
        location, _, name = self.target.rpartition(":")
        is_name = all(part.isidentifier() for part in name.split(".")) and not name.endswith(".py")
        return (location, name) if location and is_name else None


def _value(text: str) -> Any:
    """Parse an option's value as a Python literal, or else keep it as a string."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
