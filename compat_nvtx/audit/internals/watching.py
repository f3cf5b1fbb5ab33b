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
    """Return whether Dynamo raised this error instead of breaking the graph or falling back to eager."""
    limits = [each for name, each in vars(exc).items() if name.startswith("FailOn")]
    return isinstance(error, (exc.Unsupported, exc.UserError, *limits))


class Watcher:
    """Hooks into Dynamo to count compiled calls, their graphs, and the ops that run outside graphs.

    ``Auditor`` owns one. ``on_attempt`` is called for each attempt to compile a frame, and ``on_call_end``
    after each outermost call of a compiled function.
    """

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
        """The first error that Dynamo raised instead of a graph break, as under ``fullgraph=True``."""
        self._undo = contextlib.ExitStack()

    @property
    def eager_ops(self) -> int | None:
        """The sum of each compiled function's highest count in one call, which does not grow with steps."""
        return None if self._counter.unknown_because else sum(self._most_eager_ops.values())

    @property
    def eager_ops_unknown_because(self) -> str | None:
        return self._counter.unknown_because

    def start_afresh(self) -> None:
        """Reset the counts, as a forked child must."""
        self.ops_per_graph, self._most_eager_ops, self._in_call = [], {}, threading.Lock()
        self.calls = self.graphs_in_first_call = 0

    def failure(self) -> str | None:
        """Return why the results cannot be trusted, or None if every hook worked."""
        failed = (patch.target for patch in self._patches if patch.failures)
        return self._failure or next((f"{each} is not as expected" for each in failed), None)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Install the hooks for the duration of the block."""
        self._patches = [
            *AttemptWatcher(self._on_attempt, around_each=self._counter.paused).patches(STAGE, LOSS),
            watch("torch._dynamo.output_graph:OutputGraph.call_user_compiler", self._call_user_compiler),
            watch("torch._dynamo.eval_frame:OptimizeContext.__init__", self._new_compiled_function),
        ]
        with self._undo as stack:
            stack.enter_context(self._counter.installed())
            stack.enter_context(temporarily(*self._patches))
            # Also hook the functions that were compiled before the audit began.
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
        """Add entry and exit hooks to one compiled function, so that its calls and eager ops are counted."""
        identity = object()

        @never_compiled
        def nothing() -> None:
            pass

        @never_compiled
        def leave() -> None:
            call_without_dynamo(self._end_call, identity)

        @never_compiled
        def enter() -> Callable[[], None]:
            if not (self._active and self._in_call.acquire(blocking=False)):  # Another call is active.
                return nothing
            call_without_dynamo(self._counter.start)
            return leave

        # Ours goes last, so that the other hooks have cleaned up if `on_call_end` stops the program.
        context.enter_exit_hooks.append(enter)
        self._undo.callback(context.enter_exit_hooks.remove, enter)

    def _end_call(self, identity: object) -> None:
        try:
            self._most_eager_ops[identity] = max(self._counter.stop(), self._most_eager_ops.get(identity, 0))
        except Exception as error:  # Raised here, it would look like the model's own error.
            self._failure = self._failure or f"eager ops could not be counted: {describe(error)}"
        if is_a_refusal(error_in_flight := sys.exc_info()[1]):
            self.refusal = self.refusal or short_reason(str(error_in_flight))
        self.calls += 1
        if self.calls == 1:
            self.graphs_in_first_call = len(self.ops_per_graph)
        if self._in_call.locked():  # After a fork inside the call, the lock is new and not held.
            self._in_call.release()
        self._on_call_end()

    def _call_user_compiler(self, output: Any, gm: Any, *_: object, **__: object) -> Hook:
        """Count a new graph's ops, and wrap the compiled graph so that its ops do not count as eager."""
        ops = sum(node.op.startswith("call_") for node in tags.nodes_of(gm))
        compiled = yield
        self.ops_per_graph.append(ops)
        if output.export:
            return None

        def run(*args: Any, **kwargs: Any) -> Any:
            with self._counter.paused():
                return compiled(*args, **kwargs)

        return Instead(run)
