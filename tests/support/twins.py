"""Load annotated source twice: as written, and as its twin, with every annotation deleted.

In such source, ``R`` is the range factory, and a range that is stored has ``kept`` in its name.
"""

import ast
import atexit
import functools
import importlib.util
import itertools
import shutil
import sys
import tempfile
from pathlib import Path

MARKERS = {"range_push", "range_pop", "range_start", "range_end", "mark"}

_folder = Path(tempfile.mkdtemp(prefix="twins"))
atexit.register(shutil.rmtree, _folder, ignore_errors=True)
_numbers = itertools.count()


def _is_range(node):
    if isinstance(node, ast.Call):
        return isinstance(node.func, ast.Name) and node.func.id == "R"
    name = getattr(node, "id", None) or getattr(node, "attr", "")
    return name == "R" or "kept" in name.lower()


class _Strip(ast.NodeTransformer):
    def visit_With(self, node):
        node.items = [item for item in node.items if not _is_range(item.context_expr)]
        self.generic_visit(node)
        return node if node.items else node.body

    def visit_FunctionDef(self, node):
        node.decorator_list = [each for each in node.decorator_list if not _is_range(each)]
        return self.generic_visit(node)

    def visit_Call(self, node):
        if _is_range(node) or getattr(node.func, "id", None) in MARKERS:
            return ast.Constant(None)
        if _is_range(node.func):
            return self.visit(node.args[0])
        return self.generic_visit(node)


def _load(source, factory):
    # A real file, because jit.script reads it.
    path = _folder / f"case_{next(_numbers)}.py"
    path.write_text(source, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    module.R = factory
    spec.loader.exec_module(module)
    return module


def _tree(source):
    tree = ast.parse(source)
    binds_factory = lambda node: isinstance(node, ast.ImportFrom) and node.names[0].asname == "R"  # noqa: E731
    tree.body = [node for node in tree.body if not binds_factory(node)]
    return tree


@functools.cache
def annotated(source, factory):
    return _load(ast.unparse(_tree(source)), factory)


@functools.cache
def twin(source):
    return _load(ast.unparse(ast.fix_missing_locations(_Strip().visit(_tree(source)))), None)
