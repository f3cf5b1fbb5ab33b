"""``torch.cuda`` over devices that only get on with their work when told to.

It refuses what CUDA refuses. Each rule names its source: a header of torch 2.11, or a section of NVIDIA's
CUDA Programming Guide or Runtime API.
"""

import contextlib
import os
import threading
import time

import torch

from compat_nvtx.environment import TORCH
from compat_nvtx.internals import patches
from compat_nvtx.listeners.device import tracks

# torch/cuda/graphs.py: from 2.14 this ends the capture, and `capture_end` calls it before it instantiates.
END_OF_CAPTURE = "capture_end_pre" if TORCH >= (2, 14) else "capture_end"


class IllegalCall(BaseException):
    """Not an ``Exception``, which the timer would swallow."""


def _require(condition, rule):
    if not condition:
        raise IllegalCall(rule)


class Stream:
    def __init__(self, cuda, device):
        self._cuda, self._entered = cuda, []
        self.device_index, self.queued, self.done = device, 0.0, 0.0
        self.graph = None
        """The one that it is capturing."""
        self.stuck_at = float("inf")

    def __enter__(self):
        self._entered.append(self._cuda.on(self))
        return self._entered[-1].__enter__()

    def __exit__(self, *exception):
        self._entered.pop().__exit__(*exception)

    def catch_up(self):
        self.done = min(self.queued, self.stuck_at)


class FakeCuda:
    def __init__(self, devices=2):
        self.defaults = [Stream(self, device) for device in range(devices)]
        self.streams = list(self.defaults)
        self.contexts, self.with_memory = set(), set()
        self.events_made = self.waits = 0
        self.process, self._thread = os.getpid(), threading.local()

    def stand_in(self, monkeypatch):
        monkeypatch.setitem(vars(torch.cuda), "_initialized", True)
        names = "Event current_stream current_device set_device device_count is_current_stream_capturing"
        for name in (*names.split(), "is_initialized", "memory_reserved", "synchronize"):
            monkeypatch.setattr(torch.cuda, name, getattr(self, name))
        monkeypatch.setattr(torch._C, "_cuda_hasPrimaryContext", self.contexts.__contains__, raising=False)
        monkeypatch.setattr(tracks, "pool", tracks._Pool())
        for name in ("capture_begin", END_OF_CAPTURE, "replay"):
            ours = [patch for patch in patches.installed() if patch.target.endswith(f"CUDAGraph.{name}")]
            method = getattr(Graph, f"_{name.removesuffix('_pre')}")
            monkeypatch.setattr(torch.cuda.CUDAGraph, name, ours[0]._replace(method) if ours else method)
        return self

    def launch(self, milliseconds, stream=None):
        stream = stream or self.current_stream()
        self.use(stream.device_index)
        self.with_memory.add(stream.device_index)
        if stream.graph:
            stream.graph.nodes.append(milliseconds)
        else:
            stream.queued += milliseconds

    def use(self, device):
        # torch/cuda/__init__.py, _lazy_init: "Cannot re-initialize CUDA in forked subprocess".
        _require(self.is_initialized(), "CUDA was used in a forked child")
        self.contexts.add(device)

    def catch_up(self):
        for stream in self.streams:
            stream.catch_up()

    def new_stream(self, device=None):
        self.streams.append(Stream(self, self.current_device() if device is None else device))
        return self.streams[-1]

    @contextlib.contextmanager
    def on(self, stream):
        """Make it the current one of its device, on this thread."""
        current, device = vars(self._thread), stream.device_index
        before, current[device] = self.current_stream(device), stream
        try:
            yield stream
        finally:
            current[device] = before

    @contextlib.contextmanager
    def device(self, index):
        before = self.current_device()
        self.set_device(index)
        try:
            yield
        finally:
            self._thread.device = before

    @contextlib.contextmanager
    def capture(self):
        """As ``torch.cuda.graph``, which waits for the device and captures on a stream of its own."""
        self.catch_up()
        graph = Graph(self)
        with self.on(self.new_stream()):
            torch.cuda.CUDAGraph.capture_begin(graph)
            try:
                yield graph
            finally:
                getattr(torch.cuda.CUDAGraph, END_OF_CAPTURE)(graph)

    def is_initialized(self):
        return os.getpid() == self.process

    def device_count(self):
        return len(self.defaults)

    def current_device(self):
        return getattr(self._thread, "device", 0)

    def set_device(self, index):
        self.use(index)  # Runtime API, cudaSetDevice: since CUDA 12 it initialises the primary context
        self._thread.device = index

    def current_stream(self, device=None):
        device = self.current_device() if device is None else getattr(device, "index", device)
        return vars(self._thread).get(device, self.defaults[device])

    def is_current_stream_capturing(self):
        return self.current_stream().graph is not None

    def memory_reserved(self, device):
        return int(device in self.with_memory)

    def synchronize(self, device=None):
        self.use(device := self.current_device() if device is None else device)
        for stream in self.streams:
            if stream.device_index == device:
                stream.catch_up()

    def Event(self, enable_timing, external=False):
        # c10/cuda/CUDAEvent.h, elapsed_time: both events need enable_timing.
        _require(enable_timing, "an event without timing")
        self.events_made += 1
        return _Event(self, external)


class Graph:
    def __init__(self, cuda):
        self.cuda, self.nodes, self.device = cuda, [], cuda.current_device()

    def _capture_begin(self):
        self.cuda.current_stream().graph = self

    def _capture_end(self):
        self.cuda.current_stream().graph = None

    def replay(self):
        torch.cuda.CUDAGraph.replay(self)

    def _replay(self):
        if TORCH < (2, 16):
            return self._launch()
        graphs = torch.cuda.graphs  # as its CUDAGraph.replay does
        graphs._run_global_hooks(graphs._global_replay_start_hooks, self)
        self._launch()
        graphs._run_global_hooks(graphs._global_replay_end_hooks, self)

    def _launch(self):
        stream = self.cuda.current_stream(
            self.device
        )  # ATen/cuda/CUDAGraph.cpp guards on the capture's device
        for node in self.nodes:
            if isinstance(node, _Event):
                node.stream, node.time = stream, stream.queued
            else:
                stream.queued += node


class _Event:
    def __init__(self, cuda, external):
        self.cuda, self.external, self.device, self.stream, self.time = cuda, external, None, None, None
        self._is_a_fork, self._abort = lambda getpid=os.getpid: getpid() != cuda.process, os.abort

    def record(self, stream):
        # c10/cuda/CUDAEvent.h, record: an event stays on the device of its first stream, and guards on it.
        _require(self.device in (None, stream.device_index), "an event on another device's stream")
        self.device = stream.device_index
        self.cuda.use(self.device)
        if stream.graph is None:
            self.stream, self.time = stream, stream.queued
            return
        # Runtime API, cudaEventRecordWithFlags: only an external event becomes a node of the graph. Any other
        # stands for a dependency, and asking about it gives cudaErrorCapturedEvent.
        self.stream = self.time = None
        if self.external:
            stream.graph.nodes.append(self)

    def _require_readable(self):
        self.cuda.use(self.device)
        # Programming Guide, "Prohibited and Unhandled Operations": in the global capture mode, a query or a
        # wait by any thread invalidates the capture.
        _require(not any(stream.graph for stream in self.cuda.streams), "an event was read during a capture")
        _require(self.time is not None, "an event was read that no replay has recorded")

    def query(self):
        self._require_readable()
        return self.time <= self.stream.done

    def synchronize(self):
        self.cuda.waits += not self.query()
        while self.time > self.stream.stuck_at:
            time.sleep(1)
        self.stream.done = max(self.stream.done, self.time)

    def elapsed_time(self, end):
        # c10/cuda/CUDAEvent.h, elapsed_time: "Both events must be completed before calculating elapsed time".
        _require(self.query() and end.query(), "the time of an event that is not done")
        # Runtime API, cudaEventElapsedTime: events of two contexts give cudaErrorInvalidResourceHandle.
        _require(self.device == end.device, "the time between two devices")
        return end.time - self.time

    def __del__(self):
        # c10/cuda/CUDAEvent.h, ~CUDAEvent: its device guard throws after a fork, and nothing catches that.
        if self.device is not None and self._is_a_fork():
            self._abort()


class _Reenters(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, action):
        ctx.action = action
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        with torch.enable_grad():
            ctx.action()
        return gradient, None


def backward_on_autograds_thread(loss, depth=61):
    """As on CUDA. On a CPU, autograd takes a thread of its own for a pass that is nested in 60 others."""
    if depth == 0:
        return loss.backward()
    x = torch.ones((), requires_grad=True)
    return _Reenters.apply(x, lambda: backward_on_autograds_thread(loss, depth - 1)).backward()
