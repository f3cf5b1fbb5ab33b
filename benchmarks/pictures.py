"""The pictures of the docs. run.py draws the chart; ``pictures.py FILE`` draws the example's timeline."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from models import GPT, NARROW
from peers import NONE
from report import PEERS, modes_of

BLUE, GREY = "#2b6cb0", "#a0aec0"
RANGE_COLORS = {"block": "#90cdf4", "attention": "#9ae6b4", "mlp": "#fbd38d"}


def draw_chart(figures, path):
    peers = [peer for peer in PEERS[1:] if figures.samples("empty with", "", modes_of(peer), peer)]
    panels = [
        ("One empty range, ns", ".0f", lambda *who: figures.median("empty with", "", *who) * 1e9),
        (
            f"Compiled step, {NARROW}\n(no annotation = 1)",
            ".2f",
            lambda *who: figures.ratio("compiled step", NARROW, *who, NONE),
        ),
        (
            f"Ops in graphs, {GPT}",
            ".0f",
            lambda *who: figures.median("ops captured", GPT, *who),
        ),
        (
            f"Ranges in the profile,\ncompiled {GPT}",
            ".0f",
            lambda *who: figures.median("ranges visible", GPT, *who) or 0,
        ),
    ]
    figure = Figure(figsize=(11, 3.2), layout="constrained")
    colors = [BLUE if peer.startswith("compat_nvtx") else GREY for peer in peers]
    for axes, (title, form, value) in zip(figure.subplots(1, 4, sharey=True), panels, strict=True):
        bars = axes.barh(peers, [value(modes_of(peer), peer) for peer in peers], color=colors)
        axes.bar_label(bars, fmt=f"{{:{form}}}", padding=3)
        axes.set_title(title, fontsize=10, loc="left")
        axes.set(xmargin=0.25, xticks=[], ylim=(len(peers) - 0.5, -0.5))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=110)


def _last_step_of_the_example():
    example = Path(__file__).parents[1] / "examples" / "transformer.py"
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.json")
        subprocess.run([sys.executable, "-m", "compat_nvtx", "run", "--trace", trace, example], check=True)
        calls = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    return calls[max(index for index, call in enumerate(calls) if call["name"].startswith("step")) :]


def draw_timeline(path):
    calls, open_until = _last_step_of_the_example(), []
    figure = Figure(figsize=(10, 1.9), layout="constrained")
    axes = figure.subplots(subplot_kw={"xlabel": "ms", "yticks": [], "xmargin": 0.005})
    for call in calls:
        start, width = (call["ts"] - calls[0]["ts"]) / 1e3, call["dur"] / 1e3
        open_until = [end for end in open_until if end > start]
        level = -len(open_until)
        axes.barh(level, width, 0.9, start, color=RANGE_COLORS.get(call["name"], "#e2e8f0"), ec="white")
        if width > len(call["name"]) * calls[0]["dur"] / 1e5:  # the name fits
            axes.text(start + width / 2, level, call["name"], ha="center", va="center")
        open_until.append(start + width)
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    draw_timeline(sys.argv[1])
