"""Each public function shows its parameters, and has an example that runs."""

import doctest
import importlib
import inspect

import pytest

import compat_nvtx
from support import processes

pytestmark = pytest.mark.modes("off", "timed")
PUBLIC = [
    f"{module}:{name}"
    for module in ("compat_nvtx", "compat_nvtx.timing", "compat_nvtx.audit", "compat_nvtx.bench")
    for name in importlib.import_module(module).__all__
    if inspect.isroutine(getattr(importlib.import_module(module), name)) or name == "StageTimer"
]


@pytest.mark.may_warn("nothing is timed")
@pytest.mark.parametrize("public", PUBLIC)
def test_the_example_runs(public, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module, name = public.split(":")
    text = inspect.getdoc(getattr(importlib.import_module(module), name)) or ""
    failed, attempted = doctest.DocTestRunner().run(
        doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    )
    assert attempted and not failed


@pytest.mark.parametrize(
    "name",
    [
        "NVTXRangeDecorator",
        "NullContextDecoratorCompat",
        "nullcontext_decorator",
        "range_push",
        "range_start",
        "mark",
    ],
)
def test_the_keywords_are_in_the_signature(name):
    parameters = inspect.signature(getattr(compat_nvtx, name)).parameters
    assert list(parameters) == ["msg", "args", "message", "color", "domain", "category", "payload", "kwargs"]


def test_the_type_of_a_range_has_a_name():
    assert isinstance(compat_nvtx.NVTXRangeDecorator("a"), compat_nvtx.Range)


@pytest.mark.models
@pytest.mark.modes("off")
def test_a_type_checker_accepts_right_use_and_finds_wrong_use(monkeypatch):
    mypy = pytest.importorskip("mypy.api")
    monkeypatch.chdir(processes.ROOT)
    output, _, status = mypy.run(["tests/scenarios/typed_use.py"])
    assert status == 0, output
