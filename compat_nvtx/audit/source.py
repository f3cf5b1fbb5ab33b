"""The syntax around a line of the user's code, and what its names refer to."""

import ast
import functools
import inspect
import linecache
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

Function = ast.FunctionDef | ast.AsyncFunctionDef
UNKNOWN = object()


class SourceFile:
    def __init__(self, filename: str, namespace: dict[str, Any]) -> None:
        self.filename = filename
        self.namespace = namespace
        linecache.checkcache(filename)
        self.lines = linecache.getlines(filename, namespace)
        self.text = "".join(self.lines)
        self._tree: ast.AST | None = None

    @property
    def tree(self) -> ast.AST:
        if self._tree is None:
            try:
                self._tree = ast.parse(self.text)
            except (SyntaxError, ValueError):  # a notebook cell with magics, or a file edited meanwhile
                self._tree = ast.Module([], [])
        return self._tree

    def line(self, lineno: int) -> str:
        return self.lines[lineno - 1].strip() if 0 < lineno <= len(self.lines) else ""

    def statements_at(self, lineno: int) -> list[ast.stmt]:
        """The statements that hold the line, outermost first."""
        return [node for node in self._statements if first_line(node) <= lineno <= (node.end_lineno or 0)]

    @functools.cached_property
    def _statements(self) -> list[ast.stmt]:
        return [node for node in ast.walk(self.tree) if isinstance(node, ast.stmt)]

    def function_name(self, lineno: int) -> str | None:
        scopes = [
            node.name for node in self.statements_at(lineno) if isinstance(node, Function | ast.ClassDef)
        ]
        return ".".join(scopes) or None

    def own_statements(self, lineno: int) -> list[ast.stmt]:
        """The function that holds the line, then its statements that do."""
        statements = self.statements_at(lineno)
        starts = [index for index, node in enumerate(statements) if isinstance(node, Function)]
        return statements[starts[-1] if starts else 0 :]

    def heads_at(self, lineno: int) -> list[ast.expr]:
        """The context managers of a ``with`` that begins on this line, or the decorator that is on it."""
        for node in reversed(self.statements_at(lineno)):
            if isinstance(node, ast.With) and (lineno < node.body[0].lineno or lineno == node.lineno):
                return [item.context_expr for item in node.items]
            if isinstance(node, Function) and lineno < node.lineno:
                return [
                    each for each in node.decorator_list if each.lineno <= lineno <= (each.end_lineno or 0)
                ]
        return []

    def binds_a_name(self, head: ast.expr) -> bool:
        """Whether this context manager has an ``as``, so that the code may use what it gives."""
        items = (item for node in self._statements if isinstance(node, ast.With) for item in node.items)
        return any(item.context_expr is head and item.optional_vars is not None for item in items)

    def calls_at(self, lineno: int) -> list[ast.Call]:
        outermost = self.statements_at(lineno)[-1:]
        nodes = (node for statement in outermost for node in ast.walk(statement))
        return [
            node
            for node in nodes
            if isinstance(node, ast.Call) and node.lineno <= lineno <= (node.end_lineno or 0)
        ]

    def resolve(self, node: ast.expr, local_names: Mapping[str, Any]) -> Any:
        return resolve(node, ChainMap(dict(local_names), self.namespace))


def resolve(node: ast.expr, names: Mapping[str, Any]) -> Any:
    """Return what a dotted name, or the one that is called, refers to. None of the user's code runs."""
    if isinstance(node, ast.Call):
        return resolve(node.func, names)
    if isinstance(node, ast.Name):
        return names.get(node.id, UNKNOWN)
    if isinstance(node, ast.Attribute) and (owner := resolve(node.value, names)) is not UNKNOWN:
        return inspect.getattr_static(owner, node.attr, UNKNOWN)
    return UNKNOWN


def first_line(node: ast.stmt) -> int:
    return min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])
