"""Watch compiled calls for the audit: their graphs, their eager ops, and each attempt to compile."""

import contextlib
import gc
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torch._dynamo import eval_frame, exc

from ...compiler.observe.attempts import Attempt, AttemptWatcher
from ...compiler.observe.hooks import LOSS, STAGE, watch
from ...compiler.observe.messages import short_reason
from ...compiler.plan import tags
from ...internals.patches import Hook, Instead, Patch, temporarily
from ...internals.skip_dynamo import call_without_dynamo, never_compiled
from ...util.errors import describe
from .eager_ops import EagerOpCounter


def is_a_refusal(error: BaseException | None) -> bool:
    """Whether Dynamo has raised this in place of a graph break or a fallback to eager."""
    limits = [each for name, each in vars(exc).items() if name.startswith("FailOn")]
    return isinstance(error, (exc.Unsupported, exc.UserError, *limits))


class Watcher:
    def __init__(
        self, on_attempt: Callable[[Attempt], None], on_call_end: Callable[[], None] = lambda: None
    ) -> None:
        self.ops_per_graph: list[int] = []
        self.calls = 0
        self.graphs_in_first_call = 0
        self._on_attempt, self._on_call_end = on_attempt, on_call_end
        self._counter = EagerOpCounter()
        self._most_eager_ops: dict[object, int] = {}
        self._in_call = threading.Lock()
        self._active = False
        self._patches: list[Patch] = []
        self._failure: str | None = None
        self.refusal: str | None = None
        """The error with which Dynamo has refused a call, as it does under ``fullgraph=True``."""
        self._undo = contextlib.ExitStack()

    @property
    def eager_ops(self) -> int | None:
        """Of each compiled function's worst call, so that the number of steps does not matter."""
        return None if self._counter.unknown_because else sum(self._most_eager_ops.values())

    @property
    def eager_ops_unknown_because(self) -> str | None:
        return self._counter.unknown_because

    def start_afresh(self) -> None:
        """Forget what has been seen, as a forked child must."""
        self.ops_per_graph, self._most_eager_ops, self._in_call = [], {}, threading.Lock()
        self.calls = self.graphs_in_first_call = 0

    def failure(self) -> str | None:
        """Why what it saw cannot be trusted."""
        failed = (patch.target for patch in self._patches if patch.failures)
        return self._failure or next((f"{each} is not as expected" for each in failed), None)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._patches = [
            *AttemptWatcher(self._on_attempt, around_each=self._counter.paused).patches(STAGE, LOSS),
            watch("torch._dynamo.output_graph:OutputGraph.call_user_compiler", self._call_user_compiler),
            watch("torch._dynamo.eval_frame:OptimizeContext.__init__", self._new_compiled_function),
        ]
        with self._undo as stack:
            stack.enter_context(self._counter.installed())
            stack.enter_context(temporarily(*self._patches))
            # The functions that were compiled before the audit began.
            for each in gc.get_referrers(eval_frame.OptimizeContext):
                if type(each) is eval_frame.OptimizeContext:
                    self._follow_calls(each)
            self._active = True
            stack.callback(setattr, self, "_active", False)
            yield

    def _new_compiled_function(self, context: Any, /, *_: object, **__: object) -> Hook:
        yield
        self._follow_calls(context)
        return None

    def _follow_calls(self, context: Any) -> None:
        identity = object()

        @never_compiled
        def nothing() -> None:
            pass

        @never_compiled
        def leave() -> None:
            call_without_dynamo(self._end_call, identity)

        @never_compiled
        def enter() -> Callable[[], None]:
            if not (self._active and self._in_call.acquire(blocking=False)):  # nested, or another thread's
                return nothing
            call_without_dynamo(self._counter.start)
            return leave

        # Last, so that the others have cleaned up when `on_call_end` stops the program.
        context.enter_exit_hooks.append(enter)
        self._undo.callback(context.enter_exit_hooks.remove, enter)

    def _end_call(self, identity: object) -> None:
        try:
            self._most_eager_ops[identity] = max(self._counter.stop(), self._most_eager_ops.get(identity, 0))
        except Exception as error:  # here, it would pass for the model's
            self._failure = self._failure or f"eager ops could not be counted: {describe(error)}"
        if is_a_refusal(error_in_flight := sys.exc_info()[1]):
            self.refusal = self.refusal or short_reason(str(error_in_flight))
        self.calls += 1
        if self.calls == 1:
            self.graphs_in_first_call = len(self.ops_per_graph)
        if self._in_call.locked():  # it is a new one if the call has forked
            self._in_call.release()
        self._on_call_end()

    def _call_user_compiler(self, output: Any, gm: Any, *_: object, **__: object) -> Hook:
        ops = sum(node.op.startswith("call_") for node in tags.nodes_of(gm))
        compiled = yield
        self.ops_per_graph.append(ops)
        if output.export:
            return None

        def run(*args: Any, **kwargs: Any) -> Any:
            with self._counter.paused():
                return compiled(*args, **kwargs)

        return Instead(run)
