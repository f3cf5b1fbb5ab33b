"""What makes torch compile sooner, and changes nothing that it compiles."""

import gc
import sys


def compile_sooner():
    """For a process that has imported Dynamo."""
    # The garbage collector would spend much of the run on torch's modules, which never go.
    gc.set_threshold(100_000)
    # For a figure in its log, Dynamo flushes the CPU's caches and times each graph's guards. That is a
    # quarter of a small compilation.
    if hasattr(guards := sys.modules.get("torch._dynamo.guards"), "profile_guard_manager"):
        guards.profile_guard_manager = lambda *_: 0.0
