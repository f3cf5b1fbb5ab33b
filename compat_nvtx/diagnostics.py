"""Warnings that cannot fail a model."""

import sys
import warnings

_topics_seen: set[str] = set()


def warn_once(topic: str, message: str) -> None:
    """Warn about ``topic`` once per process."""
    if topic in _topics_seen:
        return
    _topics_seen.add(topic)
    try:
        warnings.warn(f"compat_nvtx: {message}", RuntimeWarning, stacklevel=2)
    except RuntimeWarning as warning:  # under `-W error`
        print(f"RuntimeWarning: {warning}", file=sys.stderr)
