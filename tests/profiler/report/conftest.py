import pytest

from compat_nvtx.cli import main
from compat_nvtx.profiler.record import storing
from support.records import record_of_steps


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def saved(name, record):
        storing.save_json(name, record)
        return name

    return saved


@pytest.fixture
def job(save):
    """Saves the record of some steps in which each path takes that many milliseconds of its own."""
    return lambda name, *arguments, **options: save(name, record_of_steps(*arguments, **options))


@pytest.fixture
def command(capsys):
    def run(*arguments, status=0):
        assert main(arguments) == status
        return "".join(capsys.readouterr()).splitlines()

    return run
