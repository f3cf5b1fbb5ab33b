"""The benchmarks' figures as Markdown tables, and the targets that they must meet."""

import statistics

from models import CHAIN, GPT, NARROW
from peers import CLASS, FROM_C, GENERATOR, MODULES, NO_OP, NONE, NSYS, NVTX, OURS, RECORD, SKIP, TORCH

from compat_nvtx.util.tables import duration

PEERS = (NONE, CLASS, GENERATOR, OURS, TORCH, NVTX, RECORD, NO_OP, SKIP)
COUNTS = ("graphs", "ops captured", "ranges visible", "resident bytes")
PROFILED = ("nsys", "on")


def every_module_of(model):
    return f"{model}, every module"


IN_REGIONS = f"{every_module_of(GPT)}, blocks in one region"
LISTENERS = {"on": "idle", "nsys": "nsys", "timing": "timing", "profiler": "torch.profiler"}
# What is measured, of which subject, in which mode; ours, the peer, and the highest ratio allowed.
TARGETS = [
    *(("compiled step", every_module_of(GPT), mode, MODULES, NONE, 1.02) for mode in LISTENERS),
    ("eager training step", every_module_of(GPT), "timing", MODULES, NONE, 1.05),
    *(("compile", subject, "cold", MODULES, NONE, 1.05) for subject in (every_module_of(GPT), IN_REGIONS)),
    ("eager step", every_module_of(NARROW), "timing", MODULES, NONE, 1.8),
    ("--auto, training step", every_module_of(GPT), "on", MODULES, NONE, 1.05),
    ("compiled step", CHAIN, "on", OURS, NONE, 1.05),
    ("compiled step", CHAIN, "nsys", OURS, FROM_C, 1.15),
    ("compiled step", CHAIN, "timing", OURS, NONE, 1.6),
    ("empty with", "", "off", CLASS, NVTX, 0.6),
    ("empty with", "", "off", GENERATOR, NVTX, 1.25),
    *((f"{kind} with", "", "nsys", OURS, TORCH, 1.4) for kind in ("empty", "formatted", "styled")),
]
# The same, for ratios that have no target and no other table.
OTHER_RATIOS = [
    ("import", "", "off", "compat_nvtx", "torch"),
    ("import", "", "on", "compat_nvtx", "torch"),
    (GPT, "", "on", "audit", "explain"),
]


class Figures:
    def __init__(self):
        self._samples = {}

    def add(self, group, subject, mode, found):
        for measured, by_peer in found.items():
            for peer, samples in by_peer.items():
                key = measured, subject, "cold" if group in ("compile", "cold") else mode, peer
                self._samples.setdefault(key, []).extend(samples)

    def times(self):
        return [
            (" / ".join(filter(None, key)), times)
            for key, times in self._samples.items()
            if key[0] not in COUNTS
        ]

    def samples(self, measured, subject, modes, peer):
        """Of the first of ``modes`` that has them."""
        modes = [modes] if isinstance(modes, str) else modes
        return next(filter(None, (self._samples.get((measured, subject, mode, peer)) for mode in modes)), [])

    def median(self, *key):
        return statistics.median(samples) if (samples := self.samples(*key)) else None

    def ratio(self, measured, subject, modes, peer, base):
        """The median of the rounds' ratios, since the peers of one round met the same machine."""
        ours, theirs = (self.samples(measured, subject, modes, name) for name in (peer, base))
        if not (ours and theirs):
            return None
        if len(ours) != len(theirs):
            return statistics.median(ours) / statistics.median(theirs)
        return statistics.median(a / b for a, b in zip(ours, theirs, strict=True))


def table(title, header, rows):
    rows = [
        ["-" if cell is None else str(cell) for cell in row]
        for row in rows
        if any(c is not None for c in row[1:])
    ]
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return f"### {title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else None


def _time(seconds):
    return None if seconds is None else " ".join(duration(seconds).split())


def _number(value, form=".0f"):
    return None if value is None else format(value, form)


def modes_of(peer):
    return "off" if peer in (CLASS, GENERATOR) else PROFILED


def _ranges(figures):
    columns = [("on", "off"), "ready", "nsys", "timing"]
    rows = []
    for peer in (*PEERS, FROM_C):
        medians = [
            figures.median(measured, "", modes, peer)
            for measured in ("empty with", "decorated call")
            for modes in columns
        ]
        rows.append([peer, *(_number(median and median * 1e9) for median in medians)])
    header = [
        f"{what}, {mode}" for what in ("`with`", "call") for mode in ("idle", "ready", "nsys", "timing")
    ]
    return table("One empty range, in ns", ["", *header], rows)


def _model(figures, model):
    rows = []
    for peer in (*PEERS, NSYS):
        modes, row = modes_of(peer), [peer]
        for measured, where in (("eager step", modes), ("compiled step", modes), ("compile", "cold")):
            key = measured, model, where, peer
            row.append(
                _time(figures.median(*key)) if peer == NONE else _number(figures.ratio(*key, NONE), ".3f")
            )
        rows.append(row + [_number(figures.median(count, model, modes, peer)) for count in COUNTS[:3]])
    return table(
        f"{model}, as a ratio to no annotation",
        ["", "eager step", "compiled step", "compile", *COUNTS[:3]],
        rows,
    )


def _listeners(figures):
    subjects = {
        CHAIN: ("compiled step", CHAIN, OURS),
        "its twin, and 180 ranges from C": ("compiled step", CHAIN, FROM_C),
    }
    subjects["the same through AOTInductor"] = "AOTInductor", CHAIN, OURS
    for model in (GPT, NARROW):
        for way in ("compiled", "eager"):
            subjects[f"{every_module_of(model)}, {way}"] = f"{way} step", every_module_of(model), MODULES
    rows = [
        [
            title,
            _time(figures.median(measured, subject, "on", NONE)),
            *(_number(figures.ratio(measured, subject, mode, peer, NONE), ".3f") for mode in LISTENERS),
        ]
        for title, (measured, subject, peer) in subjects.items()
    ]
    return table("A step over its twin's", ["", "twin", *LISTENERS.values()], rows)


def _scaling(figures):
    def added(measured, length):
        ours, bare = (figures.samples(f"{measured}, {length}", "", PROFILED, peer) for peer in (OURS, NONE))
        per_range = [(a - b) / length * 1e6 for a, b in zip(ours, bare, strict=True)]
        return (
            _number(statistics.median(per_range), ".0f" if measured == "compile" else ".2f")
            if per_range
            else None
        )

    kinds = ["eager step", "compiled step", "compile"]
    rows = [[f"{length:,}", *(added(kind, length) for kind in kinds)] for length in (10, 100, 1000)]
    return table("Time added per range, in us", ["ranges", *kinds], rows)


def _memory(figures):
    resident = figures.samples("resident bytes", "", "timing", OURS) or [None] * 10
    row = [
        "resident MiB",
        *(_number(resident[tenth] and resident[tenth] / 2**20, ".1f") for tenth in (0, 4, 9)),
    ]
    return table(
        "Timing with a new name for every range", ["", "after 10%", "after 50%", "at the end"], [row]
    )


def _ratio_row(figures, measured, subject, mode, ours, peer, limit=None):
    ratio = figures.ratio(measured, subject, mode, ours, peer)
    row = [f"{', '.join(filter(None, (subject, measured, mode)))}: {ours} / {peer}", _number(ratio, ".3f")]
    return row if None in (ratio, limit) else [*row, limit, "met" if ratio <= limit else "MISSED"]


def as_markdown(figures, session):
    gpus = ", ".join(map(str, session.gpus or ())) or "no GPU"
    hardware = (
        f"{session.cpu}, {session.cpu_count} cores, {gpus}; Python {session.python}, torch {session.torch}."
    )
    models = [_model(figures, model) for model in (GPT, NARROW)]
    tables = [
        table(
            "Targets", ["ratio", "measured", "at most", ""], [_ratio_row(figures, *each) for each in TARGETS]
        ),
        _ranges(figures),
        _listeners(figures),
        *models,
        _scaling(figures),
        _memory(figures),
        table("Other ratios", ["ratio", "measured"], [_ratio_row(figures, *each) for each in OTHER_RATIOS]),
    ]
    return "\n\n".join(filter(None, [hardware, *tables]))
