"""Decide from its source whether a user-defined context manager or decorator does nothing but profile.

The audit suggests a replacement only for those. Any statement that is not known to be harmless disqualifies
it, since the replacement would delete whatever else it does.
"""

import ast
import contextlib
import inspect
import re
import textwrap
from collections.abc import Callable
from typing import Any

from .source import UNKNOWN, Function, resolve

_HARMLESS_CALL = re.compile(
    r"print|str|repr|format|round|len|int|float|bool|(contextlib\.)?nullcontext|(functools\.)?wraps"
    r"|(os\.)?(getenv|environ\.get)|.*\.(is_available|is_compiling|is_dynamo_compiling|record_function)"
    r"|.*\.(record|synchronize|format)|(.*\.)?_?(log|logger|logging|LOG|LOGGER)\.(debug|info|warning)"
)
_STATEMENTS = (
    ast.Expr,
    ast.Pass,
    ast.If,
    ast.With,
    ast.Try,
    ast.Return,
    ast.Assign,
    ast.AnnAssign,
    ast.FunctionDef,
)
_PLAIN_BASES = (
    object,
    contextlib.ContextDecorator,
    contextlib.nullcontext,
    contextlib.AbstractContextManager,
)
_METHODS = ("__init__", "__enter__", "__exit__", "__call__")

IsProfiling = Callable[[ast.expr, Any], bool]
"""A predicate that takes a call and the object it names, and says whether that is a profiler or a clock."""


def only_profiles(target: Any, is_profiling: IsProfiling) -> bool:
    """Return whether ``target``, which is a function, a class or an instance, does nothing but profile."""
    return _Checker(is_profiling).accepts(target)


class _Checker:
    """Walks a definition and everything it calls, and accepts only profiling and harmless statements."""

    def __init__(self, is_profiling: IsProfiling) -> None:
        self._is_profiling = is_profiling
        self._seen: set[int] = set()

    def accepts(self, target: Any) -> bool:
        if id(target) in self._seen:
            return True
        self._seen.add(id(target))
        if inspect.isroutine(target):
            return self._accepts_function(inspect.unwrap(target))
        kind = target if inspect.isclass(target) else type(target)
        own_classes = [
            each for each in kind.__mro__ if not any(each in base.__mro__ for base in _PLAIN_BASES)
        ]
        methods = [vars(each)[name] for each in own_classes for name in _METHODS if name in vars(each)]
        return hasattr(kind, "__enter__") and all(map(self._accepts_function, methods))

    def _accepts_function(self, function: Any) -> bool:
        try:
            definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
            names = function.__globals__
        except (OSError, TypeError, SyntaxError, AttributeError):
            return False
        if not isinstance(definition, Function):
            return False
        nodes = [node for statement in definition.body for node in ast.walk(statement)]
        return all(self._accepts_node(node, definition.name, names) for node in nodes)

    def _accepts_node(self, node: ast.AST, function: str, names: dict[str, Any]) -> bool:
        if isinstance(node, ast.Call):
            return self._accepts_call(node, names)
        if isinstance(node, ast.withitem):  # A `with` on an existing object may take a lock.
            return isinstance(node.context_expr, ast.Call)
        if isinstance(node, ast.Return) and function == "__exit__":  # A true result swallows exceptions.
            return node.value is None or ast.unparse(node.value) in ("None", "False")
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            return (
                isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self" and function in _METHODS
            )
        if isinstance(node, ast.ExceptHandler):
            return False
        return not isinstance(node, ast.stmt) or isinstance(node, _STATEMENTS)

    def _accepts_call(self, call: ast.Call, names: dict[str, Any]) -> bool:
        target = resolve(call, names)
        if self._is_profiling(call, target) or _HARMLESS_CALL.fullmatch(ast.unparse(call.func)):
            return True
        if target is UNKNOWN:  # Accept a wrapper's call of the decorated function, as in `func(*args)`.
            return isinstance(call.func, ast.Name) and any(
                isinstance(each, ast.Starred) for each in call.args
            )
        return self.accepts(target)
