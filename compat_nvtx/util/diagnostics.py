"""Issue warnings that never raise into the model, even under ``-W error``."""

import sys
import warnings

_warned: dict[str, str] = {}


def warnings_so_far() -> list[str]:
    return list(_warned.values())


def warn_once(topic: str, message: str) -> None:
    """Warn about ``topic`` once per process."""
    if topic in _warned:
        return
    _warned[topic] = message
    try:
        warnings.warn(f"compat_nvtx: {message}", RuntimeWarning, stacklevel=2)
    except RuntimeWarning as warning:  # under `-W error`
        print(f"RuntimeWarning: {warning}", file=sys.stderr)
