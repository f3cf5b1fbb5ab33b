import pytest

from compat_nvtx.cli import main
from support.traces import MadeTrace


@pytest.fixture
def command(capsys, tmp_path):
    """Returns what the command prints. A trace among the arguments is saved, and stands for its file."""

    def run(*arguments, status=0):
        words = [
            each.save(tmp_path / f"{index}.json") if isinstance(each, MadeTrace) else str(each)
            for index, each in enumerate(arguments)
        ]
        assert main(words) == status
        return "".join(capsys.readouterr())

    return run
