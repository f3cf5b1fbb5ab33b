"""What a program emits. With ``REQUIRE_NSYS=1`` the judge is Nsight Systems, and otherwise our recorder."""

import os

from . import nsys, processes, recorder

BY_NSYS = bool(os.environ.get("REQUIRE_NSYS"))
record = nsys.record if BY_NSYS else recorder.record


def record_scenarios(file, *names, record=record, **settings):
    """Run the scenarios of tests/scenarios/``file`` in one process, and return each one's events."""
    found, current = {}, []
    for event in record(processes.TESTS / "scenarios" / file, *names, **settings):
        if event.name.startswith("scenario: "):
            assert len(event.path) == 1, f"{event.path[:-1]} was still open at {event.name}"
            current = found[event.name.removeprefix("scenario: ")] = []
        else:
            current.append(event)
    return found
