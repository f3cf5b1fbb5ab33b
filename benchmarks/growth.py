"""How long `report`, `compare`, the naming of models and the page take, for 1,000 rows and for 10,000.

pip install '.[pages]' && python benchmarks/growth.py
"""

import contextlib
import io
import os
import shutil
import tempfile
import time
from pathlib import Path

os.environ["ENABLE_NVTX_DECORATOR"] = "1"

import torch
from playwright.sync_api import sync_playwright

from compat_nvtx import NVTXRangeDecorator, timing
from compat_nvtx.cli import main as command
from compat_nvtx.profiler.live.auto.every_model import annotate_every_model


def seconds(function, *arguments):
    began = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        function(*arguments)
    return time.perf_counter() - began


def record(path, rows):
    timing.start()
    for _ in range(40):
        for block in range(rows // 4):
            with NVTXRangeDecorator("block {}", block):
                for name in ("attention", "mlp", "mixed: attention + mlp"):
                    with NVTXRangeDecorator(name):
                        pass
        timing.step()
    timing.stop(), timing.write_json(path), timing.reset()


def seconds_to_open(page):
    """In Chromium, until the page has been drawn."""
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        drawn = "new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
        return seconds(lambda: (tab.goto(page.as_uri()), tab.evaluate(drawn)))


def call_each(models):
    for model in models:
        model(torch.ones(1))


def main():
    annotate_every_model(by_owner=True)
    print("| rows | report | compare | naming as many models | opening the page | file |")
    print("|--:" * 6 + "|")
    for rows in (1_000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            record(path := os.path.join(folder, "t.json"), rows)
            times = [
                min(seconds(command, each) for _ in range(3))
                for each in (["report", path], ["compare", path, path])
            ]
            times.append(seconds(call_each, [torch.nn.Linear(1, 1) for _ in range(rows)]))
            seconds(command, ["report", path, "--html", str(page := Path(folder, "t.html"))])
            times.append(seconds_to_open(page))
            size = os.path.getsize(path) / 1e6
        print(f"| {rows:,} | {' | '.join(f'{each:.2f} s' for each in times)} | {size:.1f} MB |")


if __name__ == "__main__":
    main()
