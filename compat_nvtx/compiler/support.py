"""Whether ranges can be carried into compiled code, and the one warning when they cannot."""

from ..diagnostics import warn_once

_reason: str | None = None


def give_up(stage: str, error: BaseException | str) -> None:
    global _reason
    if not isinstance(error, str):
        error = f"torch's internals are not as expected for {stage} ({type(error).__name__}: {error})"
    _reason = _reason or error
    warn_once("inner ranges", f"ranges inside compiled code will be missing, because {error}")


def reason_given_up() -> str | None:
    return _reason
