"""Keep each thread's NVTX stack in sync with its open ranges.

NVTX can pop only the innermost range. To close any other, those above it are popped and pushed again.

Python raises ``KeyboardInterrupt`` only when a function starts, a call returns or a loop repeats. Our copy of
the stack is therefore updated without a call, right before the NVTX call, so that it is correct whenever an
interrupt arrives.
"""

from functools import partial

from ..open_ranges.calls import Call, current
from ..open_ranges.registry import Listener, Priority
from ..open_ranges.runs import Run
from .events import tool


class Pusher(Listener):
    """The NVTX listener. ``Call`` inlines the common push and pop, and calls this for all other cases."""

    priority = Priority.NVTX

    def __init__(self) -> None:
        self._started: dict[Call, object] = {}

    def is_listening(self, is_timed: bool) -> bool:
        return tool.attached

    def open(self, call: Call) -> None:
        if call.is_span:
            self._started[call] = call.emitter.events.start()
            return
        stack, push = call.thread.nvtx_stack, call.emitter.events.push
        _pop_closed(stack)
        stack += (call,)
        push()

    def close(self, call: Call) -> None:
        if call.is_span:
            if call in self._started:
                call.emitter.events.end(self._started.pop(call))
            return
        # Only the thread that has pushed a range can pop it. Any other leaves that to its next push.
        if call.thread is current.thread:
            _pop_buried(call.thread.nvtx_stack, call)

    def follow(self, run: Run) -> None:
        """Add the run to the stack as a placeholder. Generated code pushes and pops its own ranges."""
        stack = run.thread.nvtx_stack
        _pop_closed(stack)
        run.at_end.append(partial(_pop_buried, stack, run))
        stack.append(run)


def _pop(stack: list[Call]) -> None:
    pops = [emitter.events.pop for _, emitter in reversed(stack[-1].ranges())]
    del stack[-1]
    for pop in pops:
        pop()


def _pop_closed(stack: list[Call]) -> None:
    while stack and not stack[-1].is_open:
        _pop(stack)


def _pop_buried(stack: list[Call], call: Call) -> None:
    """Pop ``call`` from anywhere in the stack, and push the open calls above it again."""
    position = next((index for index in reversed(range(len(stack))) if stack[index] is call), len(stack))
    above = [each for each in stack[position + 1 :] if each.is_open]
    while len(stack) > position:
        _pop(stack)
    for each in above:
        pushes = [emitter.events.push for _, emitter in each.ranges()]
        stack += (each,)
        for push in pushes:
            push()
