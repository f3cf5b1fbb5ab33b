"""Log the models' input sizes for ``run --costs`` without ``--auto``. This adds no rows to the report."""

import itertools
import threading
from collections.abc import Callable
from typing import Any

import torch

from ....compiler.activate import intercept_modules
from ....compiler.plan import module_ranges
from ....internals.modules import class_name, has_parameters, unwrapped
from ....internals.skip_dynamo import never_compiled, without_dynamo
from ....util.weak import WeakTable
from ..auto import training
from ..auto.watchers import is_in_the_loop
from ..session import sessions


class _ThreadState(threading.local):
    is_in_a_model = False


class ModelInputs:
    """Watches the input sizes of models, to tell whether the profiled steps are typical of the others."""

    def __init__(self) -> None:
        self._thread = _ThreadState()
        self._first_sizes = WeakTable[torch.nn.Module, tuple[int, ...]]()
        self._are_seen = self.have_varied = False

    @property
    def are_constant(self) -> bool:
        """Return whether models were called, and each always with inputs of the same sizes."""
        return self._are_seen and not self.have_varied

    def watch(self) -> None:
        intercept_modules()
        module_ranges.watch_calls(self._call_module)

    @never_compiled
    def _call_module(
        self, module: Any, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if self._thread.is_in_a_model or not self._note_call(module, args, kwargs):
            return call(module, args, kwargs)
        try:
            self._thread.is_in_a_model = True
            return call(module, args, kwargs)
        finally:
            self._thread.is_in_a_model = False

    @without_dynamo
    def _note_call(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Return whether the module is a model, and log its input sizes if so."""
        if not is_in_the_loop():
            return False
        model = unwrapped(module)
        if model not in self._first_sizes and not has_parameters(model):
            return False
        sizes = tuple(itertools.chain(*training.shapes_of(training.tensors_among([*args, *kwargs.values()]))))
        self._are_seen = True
        self.have_varied |= self._first_sizes.setdefault(model, sizes) != sizes
        sessions.current.clock.part().add_inputs(class_name(model), sizes)
        return True
