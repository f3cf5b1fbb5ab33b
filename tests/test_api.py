"""docs/api.md lists every public name, and each public function documents its parameters."""

import importlib
import inspect
import re

import pytest

from support import processes

MODULES = ("compat_nvtx", "compat_nvtx.timing", "compat_nvtx.audit", "compat_nvtx.bench")
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in map(importlib.import_module, MODULES)
    for name in module.__all__
}
FUNCTIONS = [name for name, value in PUBLIC.items() if inspect.isroutine(value)]


def rows_of_the_page():
    """Map each name in the page's tables, qualified by its section's module, to the parameters shown."""
    page = (processes.ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    _, *parts = re.split(r"^Import these from `([\w.]+)`", page, flags=re.M)
    return {
        f"{module}.{name}": parameters
        for module, section in zip(parts[::2], parts[1::2], strict=True)
        for name, parameters in re.findall(r"^\| `(\w+)(?:\((.*?)\))?` \|", section, re.M)
    }


def documented_parameters(function):
    section = re.search(r"^Args:\n((?:    .*\n?)+)", inspect.getdoc(function) or "", re.M)
    return re.findall(r"^    \**(\w+): \S", section[1], re.M) if section else []


def test_the_page_lists_exactly_the_public_names():
    assert sorted(rows_of_the_page()) == sorted(PUBLIC)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_page_shows_the_real_parameters(name):
    text = rows_of_the_page()[name]
    shown = re.findall(r"(?:^|, )\**(\w+)", text)
    real = list(inspect.signature(PUBLIC[name]).parameters)
    assert shown == (real[: len(shown)] if text.endswith("...") else real)


@pytest.mark.modes("off", "on")
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_parameter_is_documented(name):
    function = PUBLIC[name]
    assert sorted(documented_parameters(function)) == sorted(inspect.signature(function).parameters)
