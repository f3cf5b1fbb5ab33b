"""Imports point down the layers, also those in functions, strings and types, and there is no cycle."""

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
LAYERS = [
    "__main__",
    "cli",
    "attaching.startup audit bench check job.attach job.compilations job.saving",
    TOP,
    "timing",
    "opening",
    "traces",
    "costs",
    "ranges",
    "compiler.activate",
    "compiler.observe",
    "compiler.backends",
    "compiler.dynamo",
    "compiler.plan",
    "listeners.everyone",
    "listeners.backward",
    "listeners.stacked",
    "listeners.device listeners.nvtx listeners.torch_profiler",
    "listeners",
    "internals",
    "selection",
    "machine environment places",
    "job",
    "report",
    "record",
]
"""Below them all are the modules at the top of the package."""
SOURCES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path.read_text(encoding="utf-8")
    for path in PACKAGE.rglob("*.py")
}
MODULES = {name.removesuffix(".__init__") for name in SOURCES}


def layer_of(module):
    inner = module.removeprefix(f"{TOP}.") + "."
    found = (
        depth for depth, layer in enumerate(LAYERS) for name in layer.split() if inner.startswith(f"{name}.")
    )
    return next(found, len(LAYERS))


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


def upward(name, source):
    return [
        each for each in imports_of(name, source) if layer_of(each) < layer_of(name.removesuffix(".__init__"))
    ]


def test_imports_point_down():
    assert {name: found for name, source in SOURCES.items() if (found := upward(name, source))} == {}


@pytest.mark.parametrize(
    "line", ["def f():\n from ..ranges import live", "import compat_nvtx", "x = 'compat_nvtx.timing.step()'"]
)
def test_the_check_finds_an_import_that_points_up(line):
    assert upward(f"{TOP}.listeners.everyone", line)


def test_there_is_no_cycle():
    graph = {name.removesuffix(".__init__"): imports_of(name, source) for name, source in SOURCES.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULES)


def test_the_layers_at_the_bottom_import_no_torch():
    for name, source in SOURCES.items():
        if layer_of(name) >= LAYERS.index("job") and name not in (f"{TOP}.__init__", f"{TOP}.job.cpu_probe"):
            assert not re.search(r"^\s*(from|import) torch\b", source, re.M), name


def stores_into_imports(source):
    """Assignments to a field of a module or an object that was imported, also by way of ``vars``."""
    tree = ast.parse(source)
    imports = (node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) and node.level)
    imported = {alias.asname or alias.name for node in imports for alias in node.names}
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store | ast.Del):
            found.append(ast.unparse(node))
        elif isinstance(node, ast.Call) and ast.unparse(node.func) == "setattr":
            found.append(ast.unparse(node.args[0]))
        elif isinstance(node, ast.Attribute | ast.Subscript):
            found += re.findall(r"^vars\(([\w.]+)\)$", ast.unparse(node.value))
    # What a call returns is no singleton.
    return [target for target in found if target.partition(".")[0] in imported and "(" not in target]


def test_no_module_assigns_the_fields_of_anothers_singleton():
    assert {name: found for name, source in SOURCES.items() if (found := stores_into_imports(source))} == {}


@pytest.mark.parametrize(
    "line",
    [
        "audience.is_timing = True",
        "a, sessions.current.costs = b",
        "audience.calls += 1",
        "vars(sessions).clear()",
    ],
)
def test_the_check_finds_such_an_assignment(line):
    assert stores_into_imports(f"from .here import audience, sessions\n{line}")


def private_torch_names(source):
    """In code, and in strings such as the target of a patch."""
    kinds = ast.Attribute | ast.ImportFrom | ast.Import | ast.Constant
    texts = (ast.unparse(node) for node in ast.walk(ast.parse(source)) if isinstance(node, kinds))
    return [
        text
        for text in texts
        if re.search(r"^(from |import |')?torch([.:]\w+)*[.:]_(?![_'])|^'_modules'$", text)
    ]


def test_private_torch_api_stays_in_its_two_folders():
    for name, source in SOURCES.items():
        if not name.startswith((f"{TOP}.compiler", f"{TOP}.internals")):
            assert not private_torch_names(source), name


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
