import faulthandler

import pytest

SECONDS = 120


@pytest.fixture(autouse=True)
def time_limit():
    """A stuck device takes no signal, so the process ends with the stacks of its threads."""
    faulthandler.dump_traceback_later(SECONDS, exit=True)
    yield
    faulthandler.cancel_dump_traceback_later()
