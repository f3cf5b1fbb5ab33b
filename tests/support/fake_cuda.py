"""``torch.cuda``'s events, over a device that only gets on with its work when told to."""

import types

import torch


class FakeCuda:
    def __init__(self):
        self.queued = self.done = 0.0
        self.device = self.events_made = self.waits = 0
        self.capturing = False

    def stand_in(self, monkeypatch):
        monkeypatch.setitem(vars(torch.cuda), "_initialized", True)
        for name in ("Event", "current_stream", "is_current_stream_capturing"):
            monkeypatch.setattr(torch.cuda, name, getattr(self, name))
        return self

    def launch(self, milliseconds):
        self.queued += milliseconds

    def catch_up(self):
        self.done = self.queued

    def current_stream(self):
        return types.SimpleNamespace(device=self.device)

    def is_current_stream_capturing(self):
        return self.capturing

    def Event(self, enable_timing):
        assert enable_timing
        self.events_made += 1
        return _Event(self)


class IllegalCall(BaseException):
    """Not an ``Exception``, which the timer would swallow."""


class _Event:
    def __init__(self, cuda):
        self.cuda, self.device, self.time = cuda, None, None

    def _require(self, condition=True):
        if self.cuda.capturing or not condition:
            raise IllegalCall

    def record(self, stream):
        self._require(self.device in (None, stream.device))
        self.device, self.time = stream.device, self.cuda.queued

    def query(self):
        self._require()
        return self.time <= self.cuda.done

    def synchronize(self):
        self.cuda.waits += not self.query()
        self.cuda.done = max(self.cuda.done, self.time)

    def elapsed_time(self, end):
        self._require(self.query() and end.query())
        return end.time - self.time
