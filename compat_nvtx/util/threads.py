"""Start background threads that are invisible to the user's program.

``threading`` would list them. gevent and eventlet patch ``_thread`` and ``time``, which would turn our thread
into a greenlet that the program waits for. So these functions come from fresh copies of those modules.
"""

import importlib.util
from collections.abc import Callable
from typing import Any


def _unpatched(name: str) -> Any:
    spec: Any = importlib.util.find_spec(name)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


_thread = _unpatched("_thread")
native_identity: Callable[[], int] = _thread.get_ident
"""Return this thread's key in ``sys._current_frames()``."""
sleep: Callable[[float], None] = _unpatched("time").sleep


def start(function: Callable[..., object], *arguments: object) -> None:
    _thread.start_new_thread(function, arguments)
