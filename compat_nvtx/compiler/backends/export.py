"""Tags for non-strict export, which runs the real Python, and so enters real ranges."""

import functools
import itertools
import threading
from typing import Any

from ...internals.patching import around
from ...labels import Label
from ..plan import tags
from ..support import give_up


class _Thread(threading.local):
    def __init__(self) -> None:
        self.steps: list[tags.Step] = []


_thread = _Thread()
_instances = itertools.count()


def enter(label: Label) -> None:
    _patch_tracer()
    _thread.steps.append(tags.Step(next(_instances), None, label.portable()))


def leave(label: Label) -> None:
    # The flag that leads here is the process's, so it may have been raised after the range began.
    if _thread.steps and (_thread.steps[-1].label or label).name == label.name:
        _thread.steps.pop()


@functools.cache
def _patch_tracer() -> None:
    try:
        from torch.fx.experimental.proxy_tensor import PythonKeyTracer

        tags.survive_retracing()

        @around(PythonKeyTracer, "create_node")
        def create_node(original: Any, *args: Any, **kwargs: Any) -> Any:
            node = original(*args, **kwargs)
            if _thread.steps and node.op == "call_function":
                node.meta.setdefault(tags.KEY, tags.encode([tuple(_thread.steps)]))
            return node

    except Exception as error:
        give_up("export", error)
