import contextlib
import itertools
import json

import pytest

from compat_nvtx import NVTXRangeDecorator as R
from compat_nvtx import timing
from compat_nvtx.cli import main


@pytest.fixture
def job(spend, tmp_path, monkeypatch):
    """Runs steps in which each path takes that many milliseconds of its own, and saves them."""
    monkeypatch.chdir(tmp_path)

    def nested(paths, step):
        for name, group in itertools.groupby(paths, lambda each: each[0][:1]):
            with R(*name) if name else contextlib.nullcontext():
                if name:
                    nested([(path[1:], cost) for path, cost in group], step)
                else:
                    spend(sum(cost(step) if callable(cost) else cost for _, cost in group))

    def run(name, costs, steps=10, rank=None, marked=True):
        timing.reset()
        for step in range(steps):
            with R("step"):
                nested([(path.split("/"), cost) for path, cost in costs.items()], step)
            if marked:
                timing.step()
        saved = timing.write_json(name)
        saved.write_text(json.dumps(json.loads(saved.read_text()) | {"rank": rank}))
        return name

    return run


@pytest.fixture
def command(capsys):
    def run(*arguments, status=0):
        assert main(arguments) == status
        return "".join(capsys.readouterr()).splitlines()

    return run
