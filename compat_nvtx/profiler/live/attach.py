"""Set up profiling in a process of ``compat-nvtx run`` once it has imported torch."""

import json
import os

from ...compiler.observe.hooks import after_dynamo
from ...internals.fallbacks import warning_on_failure
from ...listeners.open_ranges.registry import Listener, registry
from ...ranges.choice import IMPLEMENTATION
from ...ranges.third_party import patch_nvtx
from ...settings import JOB_FLAGS, JOB_PEAKS
from ..launcher import process_results as results
from . import pools, saving
from .auto import watchers
from .auto.every_model import annotate_every_model


class _FirstCall(Listener):
    """This listener announces the process and starts periodic saving at the first timed call."""

    def is_listening(self, is_timed: bool) -> bool:
        return is_timed

    def open(self, call: object) -> None:
        if registry.remove(self):
            results.announce()
            saving.keep_saving()

    def follow(self, run: object) -> None:
        self.open(run)


def _watch_the_compiler() -> None:
    with warning_on_failure("run", "the report will lack what the compiler did"):
        from . import compilations

        compilations.watch()


def attach() -> None:
    """Enable the features that the flags of ``compat-nvtx run`` request in this process."""
    if IMPLEMENTATION != "live":
        raise RuntimeError("it has turned ranges off")
    flags = os.environ.get(JOB_FLAGS, "").split(",")
    if "auto" in flags:
        watchers.activate()
    elif "modules" in flags:
        annotate_every_model()
    if "patch_nvtx" in flags or "auto" in flags:
        patch_nvtx()
    if "costs" in flags:
        from .costs import schedule

        schedule.activate(json.loads(os.environ.get(JOB_PEAKS, "{}")))
    after_dynamo(_watch_the_compiler)
    pools.install()
    registry.add(first_call := _FirstCall())

    def after_fork() -> None:
        registry.remove(first_call)
        registry.add(first_call)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=after_fork)
