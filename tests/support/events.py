"""NVTX events, as Nsight Systems or our recorder saw them."""

import dataclasses

MARK, PUSH_POP, START_END = 34, 59, 60  # as Nsight Systems numbers them


@dataclasses.dataclass
class Event:
    name: str
    kind: int
    start: int
    end: int | None
    thread: int
    domain: str | None
    category: str | int | None
    color: int | None
    payload: float | None
    path: tuple = ()
    """The names of the enclosing push/pop ranges of the thread, then this one's."""

    def contains(self, other):
        return self.start <= other.start and (other.end or other.start) <= self.end


def with_paths(events):
    """For events in the order of their starts."""
    stacks = {}
    for event in events:
        stack = stacks.setdefault(event.thread, [])
        stack[:] = [outer for outer in stack if outer.end is None or outer.end > event.start]
        event.path = (*(outer.name for outer in stack), event.name)
        if event.kind == PUSH_POP:
            stack.append(event)
    return events


def paths(events):
    return ["/".join(event.path) for event in events]


def marks(events):
    return paths(event for event in events if event.kind == MARK)
