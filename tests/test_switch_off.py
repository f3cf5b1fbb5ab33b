import os

import pytest

from support import processes


@pytest.mark.fresh
@pytest.mark.skipif(not os.environ.get("TESTS_CHOSE_THE_SWITCH"), reason="the switch was set for this run")
def test_the_suite_passes_with_the_switch_off():
    arguments = [
        "-m",
        "pytest",
        "-q",
        "-m",
        "not fresh and not tensorrt and not models",
        "-k",
        "not inductor",
    ]
    assert " passed" in processes.run(*arguments, on=False, cwd=processes.ROOT).stdout
