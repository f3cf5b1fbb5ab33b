"""The rules of the package's layout, which docs/architecture.md states too."""

import ast
import graphlib
import importlib.util
import re
from pathlib import Path

import pytest

import compat_nvtx
from support import processes

PACKAGE = Path(compat_nvtx.__file__).parent
TOP = "compat_nvtx"
SHIM = "settings environment selection labels kinds ranges compiler listeners internals".split()
PROFILER = "record report launcher ops timeline machine live".split()
"""Each part of the profiler imports only those before it."""
WITHOUT_TORCH = "util settings labels kinds profiler.record profiler.report profiler.launcher".split()
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path.read_text(encoding="utf-8")
    for path in PACKAGE.rglob("*.py")
}
MODULES = {name.removesuffix(".__init__") for name in SOURCES}


def is_in(module, parts):
    return any(f"{module}.".startswith(f"{TOP}.{part}.") for part in parts)


def nearest_module(dotted):
    while dotted and dotted not in MODULES:
        dotted = dotted.rpartition(".")[0]
    return dotted


def absolute(node, importer):
    return importlib.util.resolve_name("." * node.level + (node.module or ""), importer.rpartition(".")[0])


def imports_of(name, source):
    tree = ast.parse(source)
    docstrings = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    found = []
    tree.body = [node for node in tree.body if not ast.unparse(node).startswith("if TYPE_CHECKING:")]
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            base = absolute(node, name)
            found += [f"{base}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            found += [alias.name for alias in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in docstrings:
            found += [
                each for each in re.findall(rf"{TOP}(?:\.\w+)+", node.value) if nearest_module(each) != TOP
            ]
    return set(map(nearest_module, found)) - {"", name.removesuffix(".__init__")}


def imports_between(importers, imported, sources=SOURCES):
    return [
        (name, each)
        for name, source in sources.items()
        if is_in(name, importers)
        for each in imports_of(name, source)
        if is_in(each, imported)
    ]


def test_the_shim_imports_nothing_but_itself_and_util():
    assert imports_between(SHIM, ["audit", "profiler", "timing", "bench", "check", "cli"]) == []


def test_util_imports_nothing_else():
    assert imports_between(["util"], [*SHIM, "audit", "profiler"]) == []


def test_the_audit_and_the_profiler_do_not_import_each_other():
    assert (
        imports_between(["audit"], ["profiler", "timing"]) == imports_between(["profiler"], ["audit"]) == []
    )


def test_the_profilers_parts_import_one_way():
    parts = [f"profiler.{name}" for name in PROFILER]
    for index, part in enumerate(parts):
        assert imports_between([part], [*parts[index + 1 :], "timing", "bench", "check", "cli"]) == []


@pytest.mark.parametrize(
    "line",
    ["def f():\n from ..audit import api", "import compat_nvtx.audit", "x = 'compat_nvtx.audit.watch()'"],
)
def test_the_check_finds_an_import_in_a_function_or_a_string(line):
    assert imports_between(SHIM, ["audit"], {f"{TOP}.listeners.everyone": line})


def test_there_is_no_cycle():
    graph = {name.removesuffix(".__init__"): imports_of(name, source) for name, source in SOURCES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_saved_files_are_read_and_jobs_are_launched_without_torch():
    runs_alone = f"{TOP}.profiler.launcher.cpu_probe"
    for name, source in SOURCES.items():
        if is_in(name, WITHOUT_TORCH) and name != runs_alone:
            assert not re.search(r"^\s*(from|import) torch\b", source, re.M), name


def private_torch_names(source):
    """In code, and in strings such as the target of a patch."""
    kinds = ast.Attribute | ast.ImportFrom | ast.Import | ast.Constant
    texts = (ast.unparse(node) for node in ast.walk(ast.parse(source)) if isinstance(node, kinds))
    return [
        text
        for text in texts
        if re.search(r"^(from |import |')?torch([.:]\w+)*[.:]_(?![_'])|^'_modules'$", text)
    ]


def test_private_torch_names_stay_where_they_are_expected():
    allowed = ["compiler", "internals", "audit.internals", "profiler.ops", "profiler.live.auto.training"]
    allowed.append("profiler.live.auto.traced_frames")
    allowed.append("check.cache_hits")
    for name, source in SOURCES.items():
        assert is_in(name, allowed) or not private_torch_names(source), name


@pytest.mark.parametrize("line", ["torch._C.f()", "around('torch.autograd.graph:_run')", "own['_modules']"])
def test_the_check_finds_private_api(line):
    assert private_torch_names(line)


def test_only_needs_skips_by_version():
    for path in Path(__file__).parent.rglob("test_*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            skips = isinstance(node, ast.If) and "pytest.skip(" in ast.unparse(node.body[0])
            if skips or (isinstance(node, ast.Call) and ast.unparse(node.func).endswith("skipif")):
                condition = ast.unparse(node.test if skips else node.args[0])
                assert not re.search(r"\bTORCH\b|version_info", condition), f"{path.name}:{node.lineno}"


@pytest.mark.fresh
def test_ranges_alone_load_no_formulas_and_so_no_triton():
    script = "import sys, compat_nvtx.ranges; assert 'torch.utils.flop_counter' not in sys.modules"
    processes.run("-c", script, from_scratch=True, ENABLE_NVTX_DECORATOR="1")
