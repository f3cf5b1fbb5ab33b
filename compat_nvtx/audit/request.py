"""What a command-line audit is asked to do."""

import ast
import dataclasses
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

_REQUEST, _FOLDER = "COMPAT_NVTX_AUDIT", "COMPAT_NVTX_AUDIT_RESULTS"
ENOUGH_CALLS = "enough calls"
"""The file with which a process tells that it has reached ``max_calls``."""


@dataclasses.dataclass(frozen=True)
class Request:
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
    """Each is ``NAME=VALUE``."""
    max_recompiles: int | None = None
    breaks_only: bool = False
    judges_recompiles: bool = False
    """Whether a baseline with recompiles will be read or written."""

    def as_variables(self, folder: str) -> dict[str, str]:
        """Return the variables that hand this request, and the folder for results, to other processes."""
        return {_REQUEST: json.dumps(dataclasses.asdict(self)), _FOLDER: folder}

    @staticmethod
    def from_variables() -> "tuple[Request, Path]":
        return Request(**json.loads(os.environ[_REQUEST])), Path(os.environ[_FOLDER])

    def compile_options(self) -> dict[str, Any]:
        return {name: _value(text) for name, _, text in (each.partition("=") for each in self.options)}

    def factory(self) -> tuple[str, str] | None:
        """The file or module and the name; None if the target is a script."""
        location, _, name = self.target.rpartition(":")
        is_name = all(part.isidentifier() for part in name.split(".")) and not name.endswith(".py")
        return (location, name) if location and is_name else None


def _value(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text
