"""The CPU time and peak memory of `compat-nvtx report` and of HolisticTraceAnalysis, on the same traces.

pip install '.[traces]' && python benchmarks/traces.py [--sizes 1 50 500] [--peer-python PYTHON]

The traces are made here, in the layout of Kineto's: a transformer's training steps, with shapes, a backward
thread and all-reduces. Each figure is the median over fresh processes, imports included.
"""

import argparse
import itertools
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

PEER = Path(__file__).with_name("programs") / "holistic_trace_analysis.py"
LAYERS, PROCESS, AUTOGRAD = 8, 4000, 4001
ELEMENTWISE = "void at::native::vectorized_elementwise_kernel<4, at::native::{}<c10::BFloat16>, char*[3]>"
GEMM = "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_warpgroupsize1x1x1_execute_kernel"
ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


class TraceWriter:
    """Times are in microseconds."""

    def __init__(self, file):
        self.file, self.ids, self.random = file, itertools.count(1), random.Random(0)
        self.now, self.free_at, self.separator = 1.4e12, {7: 0, 20: 0}, ""

    def event(self, **fields):
        details = fields.pop("args", None)
        text = json.dumps(fields)[1:-1] + (f',\n    "args": {json.dumps(details)}' if details else "")
        self.file.write(f"{self.separator}\n  {{\n    {text}\n  }}")
        self.separator = ","

    def span(self, category, name, thread, start, end, details, process=PROCESS):
        times = {"ts": round(start, 3), "dur": round(end - start, 3)}
        self.event(ph="X", cat=category, name=name, pid=process, tid=thread, **times, args=details)

    def tick(self, mean):
        self.now += mean * self.random.uniform(0.8, 1.2)
        return self.now

    def around(self, category, name, thread, body, details=None):
        start, number = self.tick(2), next(self.ids)
        body()
        details = {"External id": number, "Record function id": 0, "Ev Idx": number, **(details or {})}
        self.span(category, name, thread, start, self.tick(2), details)

    def launch(self, thread, kernel, duration, stream=7):
        ids = {"External id": (number := next(self.ids)), "correlation": number}
        called = self.tick(3)
        self.span("cuda_runtime", "cudaLaunchKernel", thread, called, self.tick(5), {"cbid": 211, **ids})
        start = max(self.now + 2, self.free_at[stream] + 1)
        self.free_at[stream] = start + duration
        details = {"queued": 0, "device": 0, "context": 1, "stream": stream, "registers per thread": 168}
        details |= {"shared memory": 0, "grid": [132, 1, 1], "block": [384, 1, 1], **ids}
        self.span("kernel", kernel, stream, start, start + duration, details, process=0)
        flow = {"id": number, "cat": "ac2g", "name": "ac2g"}
        self.event(ph="s", pid=PROCESS, tid=thread, ts=round(called, 3), **flow)
        self.event(ph="f", pid=0, tid=stream, ts=round(start, 3), bp="e", **flow)

    def op(self, thread, name, shapes, kernel=None, duration=0, sequence=None):
        details = {
            "Concrete Inputs": [""] * len(shapes),
            "Input type": ["c10::BFloat16"] * len(shapes),
            "Input Strides": [[columns, 1] for _, columns in shapes],
            "Input Dims": shapes,
        }
        if sequence is not None:
            details |= {"Sequence number": sequence, "Fwd thread id": 0}
        self.around("cpu_op", name, thread, lambda: kernel and self.launch(thread, kernel, duration), details)

    def layer(self, thread, tokens, sequence=None):
        for inner, outer in (1024, 3072), (1024, 1024), (1024, 4096), (4096, 1024):
            self.op(thread, "aten::t", [[outer, inner]])
            self.op(thread, "aten::mm", [[tokens, inner], [inner, outer]], GEMM, 60, sequence)
            self.op(thread, "aten::view", [[tokens, outer]])
            self.op(thread, "aten::mul", [[tokens, outer]] * 2, ELEMENTWISE.format("MulFunctor"), 9)

    def node(self, tokens, sequence):
        details = {"Sequence number": sequence, "Fwd thread id": 1}
        self.around("cpu_op", "MmBackward0", AUTOGRAD, lambda: self.layer(AUTOGRAD, tokens), details)
        self.around(
            "cpu_op", "record_param_comms", AUTOGRAD, lambda: self.launch(AUTOGRAD, ALL_REDUCE, 150, 20)
        )

    def step(self, number):
        tokens, sequences = 512 * self.random.randint(4, 16), range(number * LAYERS, (number + 1) * LAYERS)

        def backward():
            for each in reversed(sequences):
                name = "autograd::engine::evaluate_function: MmBackward0"
                self.around("cpu_op", name, AUTOGRAD, lambda each=each: self.node(tokens, each))

        self.around("user_annotation", "load_batch", PROCESS, lambda: self.tick(3000))
        for index, each in enumerate(sequences):
            name = f"layer {index}"
            self.around("user_annotation", name, PROCESS, lambda each=each: self.layer(PROCESS, tokens, each))
        self.around("user_annotation", "backward", PROCESS, backward)
        start, self.now = self.now, max(self.now, *self.free_at.values()) + 5
        self.span(
            "cuda_runtime", "cudaDeviceSynchronize", PROCESS, start, self.now, {"correlation": next(self.ids)}
        )


def write_trace(path, megabytes):
    header = {
        "schemaVersion": 1,
        "deviceProperties": [{"id": 0, "name": "NVIDIA H100 80GB HBM3"}],
        "distributedInfo": {"backend": "nccl", "rank": 0, "world_size": 1},
    }
    with path.open("w") as file:
        file.write(json.dumps(header, indent=2)[:-2] + ',\n  "traceEvents": [')
        writer, numbers = TraceWriter(file), itertools.count()
        while file.tell() < megabytes * 1e6:
            step = next(numbers)
            writer.around("user_annotation", f"ProfilerStep#{step}", PROCESS, lambda n=step: writer.step(n))
        file.write("\n  ]\n}")


def cost_of(command):
    """Return the CPU seconds of a process and its children, and the peak MB of the largest of them."""
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(map(str, command))} failed:\n{output.read()}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--sizes", nargs="+", type=float, default=[1, 50, 500], help="in MB")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-python", default=sys.executable, help="one that has HolisticTraceAnalysis")
    options = parser.parse_args()
    print("| trace, MB | report, CPU s | HTA, CPU s | ratio | report, peak MB | HTA, peak MB |")
    print("|--:" * 6 + "|")
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as folder:
            write_trace(trace := Path(folder, "trace.json"), size)
            commands = (
                [sys.executable, "-m", "compat_nvtx", "report", trace],
                [options.peer_python, PEER, folder],
            )
            runs = [[*cost_of(commands[0]), *cost_of(commands[1])] for _ in range(options.repeats)]
            ours, our_peak, theirs, their_peak = map(statistics.median, zip(*runs, strict=True))
            print(
                f"| {trace.stat().st_size / 1e6:.1f} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f}"
                f" | {our_peak:,.0f} | {their_peak:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
