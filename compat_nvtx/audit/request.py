"""What a command-line audit is asked to do."""

import dataclasses
from collections.abc import Sequence


@dataclasses.dataclass(frozen=True)
class Request:
    target: str
    arguments: Sequence[str] = ()
    backend: str | None = None
    dynamic: bool = False
    export: bool = False
    patch_nvtx: bool = False
    max_calls: int | None = None
    implementation: str | None = None

    def factory(self) -> tuple[str, str] | None:
        """The file or module and the name; None if the target is a script."""
        location, _, name = self.target.rpartition(":")
        is_name = all(part.isidentifier() for part in name.split(".")) and not name.endswith(".py")
        return (location, name) if location and is_name else None
