"""What a process of the job does once it has imported torch."""

import json
import os

from ...compiler.observe.hooks import after_dynamo
from ...internals.fallbacks import or_give_up
from ...listeners.open_ranges.audience import Listener, audience
from ...ranges.choice import IMPLEMENTATION
from ...ranges.third_party import patch_nvtx
from ...settings import JOB_FLAGS, JOB_PEAKS
from ..launcher import deliveries
from . import saving
from .auto import watchers
from .auto.every_model import annotate_every_model


class _FirstCall(Listener):
    """Notes that the process has something to lose, and starts to save it."""

    def is_listening(self, is_timed: bool) -> bool:
        return is_timed

    def open(self, call: object) -> None:
        if audience.remove(self):
            deliveries.announce()
            saving.keep_saving()

    def follow(self, run: object) -> None:
        self.open(run)


def _watch_the_compiler() -> None:
    with or_give_up("run", "the report will lack what the compiler did"):
        from . import compilations

        compilations.watch()


def attach() -> None:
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
    audience.add(first_call := _FirstCall())

    def after_fork() -> None:
        audience.remove(first_call)
        audience.add(first_call)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=after_fork)
