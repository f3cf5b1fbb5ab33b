"""Log the models' input sizes for ``run --costs`` without ``--auto``. This adds no rows to the report."""

import itertools
from time import perf_counter_ns
from typing import Any

import torch

from ....compiler.activate import intercept_modules
from ....compiler.plan import module_ranges
from ....internals.modules import class_name, has_parameters, unwrapped
from ....internals.skip_dynamo import never_compiled, without_dynamo
from ....listeners.open_ranges.calls import current
from ....util.weak import WeakTable
from ..auto import training
from ..auto.watchers import is_in_the_loop, model_watcher
from ..session import sessions


class ModelInputs:
    """Watches the input sizes of models, to tell whether the profiled steps are typical of the others."""

    def __init__(self) -> None:
        self._first_sizes = WeakTable[torch.nn.Module, tuple[int, ...]]()
        self._are_seen = self.have_varied = False

    @property
    def are_constant(self) -> bool:
        """Return whether models were called, and each always with inputs of the same sizes."""
        return self._are_seen and not self.have_varied

    def watch(self) -> None:
        intercept_modules()
        module_ranges.watch_calls(model_watcher(self._note_call, never_compiled(lambda _: None)))

    @without_dynamo
    def _note_call(
        self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[int, ...] | None:
        """Log and return the sizes of a model's inputs. Return None if the module is no model."""
        began = perf_counter_ns()
        if not is_in_the_loop():
            return None
        model = unwrapped(module)
        if model not in self._first_sizes and not has_parameters(model):
            return None
        sizes = tuple(itertools.chain(*training.shapes_of(training.tensors_among([*args, *kwargs.values()]))))
        self._are_seen = True
        self.have_varied |= self._first_sizes.setdefault(model, sizes) != sizes
        sessions.current.clock.part().add_inputs(class_name(model), sizes)
        current.thread.overhead += perf_counter_ns() - began
        return sizes
