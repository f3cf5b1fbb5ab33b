"""Track the calls that one function opens and another closes, as ``range_push`` and ``range_start`` do."""

import itertools

from ...internals.skip_dynamo import never_compiled
from .calls import Call, current, open_calls
from .emitter import Emitter
from .runs import Run

# Past this many ranges that were started and never ended, the older half is ended.
MAX_STARTED_RANGES = 65536
_ANY_DOMAIN = object()


_started: dict[int, Call] = {}
forget_started = _started.clear
_range_ids = itertools.count(1)


def push(emitter: Emitter) -> int:
    """Open a call for ``range_push``, and return its nesting depth among the pushed calls."""
    pushed = current.thread.pushed
    for outer in open_calls():
        if outer in outer.thread.pushed:  # that push already notified the enclosing runs
            break
        if isinstance(outer, Run) and outer.thread is current.thread:
            outer.expect_ranges_left_open()
    call = Call(emitter)
    call.open()
    pushed[call] = None
    return len(pushed) - 1


def last_pushed(domain: object = _ANY_DOMAIN) -> Call | None:
    """Return the call that a pop would end: this task's last push, or else this thread's."""
    pushed = current.thread.pushed

    def fits(call: Call) -> bool:
        return call in pushed and (domain is _ANY_DOMAIN or domain == call.emitter.label.domain)

    last = next(filter(fits, reversed(pushed)), None)
    return last if last is None or last.parked_in else next(filter(fits, open_calls()), last)


def take_pushed(domain: object = _ANY_DOMAIN) -> Call | None:
    """Remove and return the call that a pop would end, without closing it."""
    if (call := last_pushed(domain)) is not None:
        call.unpark()
        del call.thread.pushed[call]
    return call


def pop(domain: object = _ANY_DOMAIN) -> int:
    """Close the last pushed call, and return how many remain.

    The ``nvtx`` package passes ``domain``, because each of its domains has its own stack.
    """
    if (call := take_pushed(domain)) is not None:
        call.close()
    return len(current.thread.pushed)


def start(emitter: Emitter) -> int:
    """Open a call for ``range_start``, and return its id."""
    if len(_started) >= MAX_STARTED_RANGES:
        for oldest in list(_started)[: MAX_STARTED_RANGES // 2]:
            end(oldest)
    call = _started[range_id := next(_range_ids)] = Call(emitter)
    call.is_span, call.can_enclose = True, False
    call.open()
    return range_id


@never_compiled
def end(range_id: object) -> None:
    if type(range_id) is int and (call := _started.pop(range_id, None)):
        call.close()
