"""What `--costs` adds to a training run of distilgpt2, and what its facts add to every cold compile.

python benchmarks/costs.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

PAIRS = 5
TRAIN = """
import torch, transformers
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6)).train()
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(6):
    ids = torch.randint(50_000, (2, 64))
    model(ids, labels=ids).loss.backward()
    optimizer.step(), optimizer.zero_grad()
"""
# Two compilations differ by more than the facts cost, so their time is read inside one.
COMPILE = """
import time, torch, transformers, compat_nvtx
from compat_nvtx.compiler.backends import inductor
from compat_nvtx.compiler.plan import traced_lines
spent = []
def timed(function):
    def call(*args):
        start, result = time.perf_counter(), function(*args)
        spent.append(time.perf_counter() - start)
        return result
    return call
inductor.write_facts, traced_lines.note = timed(inductor.write_facts), timed(traced_lines.note)
model = transformers.GPT2Model(transformers.GPT2Config(n_layer=6, use_cache=False)).eval()
compat_nvtx.annotate_modules(model)
torch.compile(torch.sin)(torch.ones(1)), spent.clear()
start = time.perf_counter()
with torch.no_grad():
    torch.compile(model)(torch.ones(1, 32, dtype=torch.long))
whole = time.perf_counter() - start
print(whole / (whole - sum(spent)))
"""
LOOP = """
import resource, time, torch
from compat_nvtx import NVTXRangeDecorator, timing
x, before = torch.ones(8), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
with timing.costs():
    x + 1
start = time.perf_counter()
with timing.costs(), NVTXRangeDecorator("loop"):
    for _ in range({turns}):
        x = x + 1
print(time.perf_counter() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024)
"""


def python(*arguments, **variables):
    """The seconds that it takes, and what it prints."""
    began, environment = time.perf_counter(), {**os.environ, "ENABLE_NVTX_DECORATOR": "1", **variables}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, check=True
    )
    return time.perf_counter() - began, done.stdout


def main():
    with tempfile.TemporaryDirectory() as folder:
        record = os.path.join(folder, "t.json")

        def train(*options):
            run = "-m", "compat_nvtx", "run", "--auto", "--json", record, "--html", f"{record}.html"
            return python(*run, *options, "--", sys.executable, "-c", TRAIN)[0]

        pairs = [(train(), train("--costs")) for _ in range(PAIRS)]
        added = sorted(measured - plain for plain, measured in pairs)
        print(f"a training run: {statistics.median(plain for plain, _ in pairs):.1f} s")
        print(f"--costs adds {statistics.median(added):.1f} s ({added[0]:.1f} to {added[-1]:.1f}); at most 3")
        print(f"its page: {os.path.getsize(f'{record}.html') / 1e6:.2f} MB; at most 1")
        print(f"its file: {os.path.getsize(record) / 1e6:.2f} MB; at most 1")
        ratio = float(
            python("-c", COMPILE, TORCHINDUCTOR_CACHE_DIR=folder, TORCHINDUCTOR_COMPILE_THREADS="1")[1]
        )
        print(f"a cold compile with the facts, over one without: {ratio:.3f}; at most 1.02")
    for turns in (2_000, 20_000, 2_000_000):
        seconds, mebibytes = map(float, python("-c", LOOP.format(turns=turns))[1].split())
        print(f"measuring a loop of {turns:,} tiny ops: {seconds:.1f} s, {mebibytes:.0f} MiB")


if __name__ == "__main__":
    main()
