"""Inspect the AST around a line of the user's code, and resolve the names in it."""

import ast
import functools
import inspect
import linecache
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

Function = ast.FunctionDef | ast.AsyncFunctionDef
UNKNOWN = object()
"""What ``resolve`` returns for a name that it cannot look up."""


class SourceFile:
    """One source file with its module's globals, parsed on first use.

    ``Findings`` uses it to see which ``with`` statements, decorators and calls are on the line of a graph
    break, and which objects they name.
    """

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
            except (SyntaxError, ValueError):  # It may be a cell with magics, or edited since its import.
                self._tree = ast.Module([], [])
        return self._tree

    def line(self, lineno: int) -> str:
        return self.lines[lineno - 1].strip() if 0 < lineno <= len(self.lines) else ""

    def statements_at(self, lineno: int) -> list[ast.stmt]:
        """Return the statements that contain the line, outermost first."""
        return [node for node in self._statements if first_line(node) <= lineno <= (node.end_lineno or 0)]

    @functools.cached_property
    def _statements(self) -> list[ast.stmt]:
        return [node for node in ast.walk(self.tree) if isinstance(node, ast.stmt)]

    def function_name(self, lineno: int) -> str | None:
        """Return the dotted name of the classes and functions around the line, or None at module level."""
        scopes = [
            node.name for node in self.statements_at(lineno) if isinstance(node, Function | ast.ClassDef)
        ]
        return ".".join(scopes) or None

    def own_statements(self, lineno: int) -> list[ast.stmt]:
        """Return the innermost function that contains the line, followed by its statements that do."""
        statements = self.statements_at(lineno)
        starts = [index for index, node in enumerate(statements) if isinstance(node, Function)]
        return statements[starts[-1] if starts else 0 :]

    def heads_at(self, lineno: int) -> list[ast.expr]:
        """Return the context managers of the ``with`` header on this line, or the decorator on it."""
        for node in reversed(self.statements_at(lineno)):
            if isinstance(node, ast.With) and (lineno < node.body[0].lineno or lineno == node.lineno):
                return [item.context_expr for item in node.items]
            if isinstance(node, Function) and lineno < node.lineno:
                return [
                    each for each in node.decorator_list if each.lineno <= lineno <= (each.end_lineno or 0)
                ]
        return []

    def binds_a_name(self, head: ast.expr) -> bool:
        """Return whether this context manager has an ``as`` clause, so that the code may use its value."""
        items = (item for node in self._statements if isinstance(node, ast.With) for item in node.items)
        return any(item.context_expr is head and item.optional_vars is not None for item in items)

    def calls_at(self, lineno: int) -> list[ast.Call]:
        """Return the calls that span this line, within the innermost statement that contains it."""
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
    """Return the object that a dotted name or a call's callee refers to, without running the user's code."""
    if isinstance(node, ast.Call):
        return resolve(node.func, names)
    if isinstance(node, ast.Name):
        return names.get(node.id, UNKNOWN)
    if isinstance(node, ast.Attribute) and (owner := resolve(node.value, names)) is not UNKNOWN:
        return inspect.getattr_static(owner, node.attr, UNKNOWN)
    return UNKNOWN


def first_line(node: ast.stmt) -> int:
    """Return a statement's first line, counting its decorators."""
    return min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])
