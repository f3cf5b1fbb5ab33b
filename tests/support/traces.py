"""Small Chrome traces with the shapes of a GPU's. Times are in milliseconds."""

import itertools
import json

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
COPY = "Memcpy HtoD (Pageable -> Device)"


class MadeTrace:
    def __init__(self, rank=0, world_size=1, board="NVIDIA H100 80GB HBM3"):
        self.events, self._ids = [], itertools.count(1000)
        self._header = {
            "deviceProperties": [{"id": 0, "name": board}],
            "distributedInfo": {"rank": rank, "world_size": world_size},
        }

    def span(self, category, name, start, length, thread=7, **details):
        times = {"ts": 1e6 + start * 1e3, "dur": length * 1e3}
        self.events.append(
            {"ph": "X", "cat": category, "name": name, "pid": 7, "tid": thread, **times, "args": details}
        )

    def step(self, number, start, length):
        self.range(f"ProfilerStep#{number}", start, length)

    def range(self, name, start, length):
        self.span("user_annotation", name, start, length)

    def function(self, name, start, length):
        self.span("python_function", name, start, length)

    def launch(
        self, at, *kernels, op=None, call="cudaLaunchKernel", takes=0.01, thread=7, device=0, **details
    ):
        """Each kernel is a name, a start and a length. With none, it is only a call of the API."""
        number = next(self._ids)
        if op:
            self.span("cpu_op", op, at, takes + 0.02, thread, **details)
        self.span("cuda_runtime", call, at + 0.01, takes, thread, correlation=number)
        for name, start, length in kernels:
            category = "gpu_memcpy" if name.startswith("Memcpy") else "kernel"
            self.span(category, name, start, length, 0, correlation=number, device=device)

    def save(self, path):
        path.write_text(json.dumps(self._header | {"traceEvents": self.events}))
        return str(path)


def shapes(size):
    return {"Input Dims": [[size, size]] * 2, "Input type": ["c10::BFloat16"] * 2}


def loading_job(loading, compute=10, steps=5, loader="load_batch"):
    """Each step loads a batch, and then waits for one kernel."""
    trace, length = MadeTrace(), loading + compute + 0.5
    for number in range(steps):
        trace.step(number, now := number * length, length)
        trace.range(loader, now, loading)
        trace.function("train.py(12): next_batch", now + 0.01, loading - 0.02)
        trace.range("model", now + loading + 0.1, 0.3)
        trace.launch(now + loading + 0.2, ("relu_kernel", now + loading + 0.23, compute), op="aten::relu")
    return trace
