"""Build the bytecode that a compiled frame runs before and after its graph."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...internals.flags import is_exporting
from ...labels import Label
from ...listeners.nvtx.emitters import emitter_for_key
from ..plan import frames, tags
from .bytecode import Attribute, Invoke, Loaded, Local, parent_and_name, statement

HAS_MODULES = "compat_nvtx: this code has slots for the ranges of modules"
"""A marker constant that shows, even after serialization, that the bytecode has module slots."""
_graph_numbers = itertools.count(1)


class Binding(NamedTuple):
    """This says how compiled code gets a range's emitter, the object that has its name and NVTX functions.

    The label is a constant if it is known while tracing. Otherwise the frame looks it up on each call, and
    keeps the result in a local variable.
    """

    label: Label | None
    """The range's label. If ``local`` is set, this is a label that is valid for every call, or None."""
    local: Local | None = None
    is_object: bool = False
    """If true, ``local`` holds a range or an open call, as from before a graph break, and not an emitter."""
    module: int | None = None
    """The index of the module that owns the range. It is used instead of ``local``."""

    def emitter(self) -> object:
        """Return a bytecode expression that evaluates to the emitter. It does not serve a module's range."""
        if self.local is None:
            return Invoke(emitter_for_key, [(self.label or Label(None)).to_key()])
        return Attribute(self.local, "emitter") if self.is_object else self.local


class FrameCode:
    """Collects the bytecode that we add around one Dynamo graph.

    Each ``Trace`` owns one. Before the graph, the bytecode reads the names that can change between calls and
    passes them to ``frames.enter_frame``, so that they need no guards. After the graph, it calls
    ``frames.leave_frame`` and any deferred functions.
    """

    def __init__(self, output: Any) -> None:
        self._output = output
        self.exists = not (output.export or is_exporting())
        """False under export, where no frame runs around the graph."""
        self._slots: dict[Local, int] = {}
        self._expressions: dict[Local, object] = {}
        self._modules: dict[object, int] = {}
        self._sources: list[object] = []
        self._routes: list[tuple[int, str] | None] = []
        self._roots: list[Local] = []
        self._inheriting: list[int] = []
        self._deferred: list[Invoke] = []
        self._frame: Local | None = None
        self._left_open: list[tuple[frames.Kind, tags.Scope, Binding]] = []
        self._is_finished = False
        # Try generating bytecode now. A later failure inside Dynamo's codegen would break the user's model.
        if self.exists:
            statement(output, Invoke(frames.take_pushed))

    @property
    def inherits(self) -> bool:
        return bool(self._inheriting)

    def bind(
        self, label: Label | None, lookup: object, always: Label | None = None, *, is_object: bool = False
    ) -> Binding:
        """Return the binding for a range, and have the frame evaluate ``lookup`` before the graph.

        ``label`` is the label in this trace, ``lookup`` finds it on each call, and ``always`` is a label that
        is valid for every call, if there is one.
        """
        if lookup is None or not self.exists:
            return Binding(label)
        return Binding(always, self._before_graph(lookup), is_object)

    def bind_module(self, label: Label | None, source: Any) -> Binding:
        """Return the binding for a module's range.

        The frame loads only the root module. Submodules are looked up when a listener needs them.
        """
        if source is None or not self.exists:
            return Binding(label)
        return Binding(None, module=self._module_number(source))

    def rebind(self, binding: Binding, move: Callable[[Any], Any]) -> Binding:
        """Return a copy of ``binding`` that reads ``move(source)`` in place of each source."""
        from .arguments import with_other_sources  # it imports Dynamo

        if binding.module is not None:
            return self.bind_module(None, move(self._sources[binding.module]))
        if binding.local is None:
            return binding
        lookup = with_other_sources(self._output, self._expressions[binding.local], move)
        return binding._replace(local=self._before_graph(lookup))

    def _module_number(self, source: Any) -> int:
        if source not in self._modules:
            if found := parent_and_name(source):
                self._routes.append((self._module_number(found[0]), found[1]))
            else:
                self._roots.append(self._before_graph(Loaded(source)))
                self._routes.append(None)
            self._modules[source] = len(self._sources)
            self._sources.append(source)
        return self._modules[source]

    def slot_of(self, binding: Binding) -> int | None:
        """Return where the range is among those that the frame looks up on each call, or None for a constant.

        That index is its slot, and is allocated on first use. Modules' ranges have a list of their own, which
        the negative slots refer to.
        """
        if binding.module is not None:
            return ~binding.module
        if binding.local is not None and binding.local not in self._slots:
            self._slots[binding.local] = len(self._slots)
            if binding.is_object:
                self._inheriting.append(self._slots[binding.local])
        return None if binding.local is None else self._slots[binding.local]

    def defer(self, function: Callable[..., object], arguments: Sequence[object]) -> None:
        """Call ``function`` after the graph, or before it if no op has been traced yet."""
        if not self.exists:
            return
        if self._output.count_calls():
            # The arguments are read first, as the frame may change where they come from.
            self._deferred.append(Invoke(function, [self._before_graph(each) for each in arguments]))
        else:
            self._before_graph(Invoke(function, arguments))

    def _before_graph(self, expression: object) -> Local:
        local = Local(self._output.new_var("nvtx"))
        self._output.pregraph_bytecode.extend(statement(self._output, expression, local))
        self._expressions[local] = expression
        return local

    def begin(self, left_open: list[tuple[frames.Kind, tags.Scope, Binding]]) -> None:
        """Emit the call of ``enter_frame``. ``left_open`` lists the ranges that outlast the graph."""
        if self.exists:
            self._left_open = left_open
            numbered = tuple(
                (kind, scope[:2], self._number_of(binding)) for kind, scope, binding in left_open
            )
            if self._routes:
                self._before_graph(HAS_MODULES)
            shape = tuple(self._inheriting), numbered, tuple(self._routes), len(self._slots)
            self._frame = self._before_graph(Invoke(frames.enter_frame, [*shape, *self._slots, *self._roots]))

    def _number_of(self, binding: Binding) -> int | None:
        found = (kind == "with" and each is binding for kind, _, each in self._left_open)
        return next((number for number, is_it in enumerate(found) if is_it), None)

    def resumed(self, binding: Binding) -> Invoke | None:
        """Return the expression that resumes a ``with`` after the graph, or None if it is not open.

        Dynamo generates the entry for the resume function together with the graph, and the entry for the
        instruction that broke the graph afterwards.
        """
        number = self._number_of(binding)
        if number is None:
            return None
        return Invoke(frames.resume, [self._frame, number, self._is_finished])

    def finish(self, *, unchecked: bool) -> None:
        """Emit the call of ``leave_frame`` and the deferred calls after the graph."""
        self._is_finished = True
        calls = self._deferred
        if self._frame is not None:
            arguments = [self._frame, next(_graph_numbers) if unchecked else 0]
            calls = [
                Invoke(frames.leave_frame, arguments + [each.emitter() for _, _, each in self._left_open]),
                *calls,
            ]
        # Add all instructions at once, so that a failure leaves the frame's own code intact.
        self._output.add_output_instructions(
            [each for call in calls for each in statement(self._output, call)]
        )
