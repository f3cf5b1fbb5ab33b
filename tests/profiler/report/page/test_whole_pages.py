"""Rules that hold over each kind of page, and the runs that have once broken a page."""

import argparse
import dataclasses
import re

import pytest

from compat_nvtx.cli import compare_command
from compat_nvtx.profiler.record import storing
from compat_nvtx.profiler.record.costs import Held, Level, Source
from compat_nvtx.profiler.record.incidents import Ending, OpenRange
from compat_nvtx.profiler.record.rows import Origin
from compat_nvtx.profiler.record.timeline import DeviceTimeline, IdleTime, KernelTime, SyncSite
from compat_nvtx.profiler.report.document import Options
from compat_nvtx.profiler.report.overview import document_of
from compat_nvtx.profiler.report.page import render
from compat_nvtx.profiler.timeline import opening
from support import processes
from support.records import mixed, record_of, record_of_steps

pytestmark = pytest.mark.fresh
KINDS = ["costs", "layers", "crash", "gpu", "ranks", "comparison"]
LINE = Source("job.py:7", "batch = next(loader)")
LONG = "a_name_that_is_too_long_for_a_sentence_" * 2
LAYERS = {
    f"model/model.blocks.{number}/model.blocks.{number}.{name}": time
    for number in range(3)
    for name, time in (("attn", 2), (LONG, 9))
}
ENDING = Ending("exception", "ValueError", 9, (OpenRange(("step", "load"), 0.1),), LINE)
TIMELINE = DeviceTimeline(
    "cuda:0",
    step_ms=20,
    compute_ms=8,
    communication_ms=1,
    copy_ms=1,
    idle_ms=10,
    idle=(IdleTime("host", 8, ("load",), LINE), IdleTime("unexplained", 2)),
    syncs=(SyncSite("aten::item", ("net",), Source("job.py:9", "loss.item()"), 1, 3),),
    kernels=(KernelTime(f"void gemm<{'float, ' * 20}int>", "compute", 8, 4, ("net",)),),
)
SEARCH = """(box, text) => {
    box.value = text;
    box.dispatchEvent(new Event("input"));
    return box.closest("section").querySelector("[role=status]").textContent;
}"""
TEXTS = """main => {
    const walker = document.createTreeWalker(main, NodeFilter.SHOW_TEXT), texts = [];
    for (let node; (node = walker.nextNode()); ) if (node.parentNode.checkVisibility()) texts.push(node.data);
    const wholes = main.querySelectorAll(".source, .link, .name, li > span, .notes li, .headline, .caption");
    return [...new Set([...texts, ...[...wholes].map(each => each.textContent)])].filter(each => each.trim());
}"""


def written(path, record):
    path.write_text(render(document_of(record, Options(has_details=True))), encoding="utf-8")
    return path


def compared(folder, before, after):
    paths = [folder / side / "times.json" for side in ("main", "pr")]
    for path, record in zip(paths, (before, after), strict=True):
        path.parent.mkdir(exist_ok=True)
        storing.save_json(path, record)
    parser = argparse.ArgumentParser()
    compare_command.register(parser.add_subparsers())
    compare_command.run(parser.parse_args(["compare", *map(str, paths), "--html", str(folder / "c.html")]))
    return folder / "c.html"


@pytest.fixture(scope="module")
def measured(folder):
    return [opening.as_record(opening.read(str(folder / f"{name}.json"))) for name in "ab"]


@pytest.fixture(scope="module")
def pages(tmp_path_factory, measured):
    folder = tmp_path_factory.mktemp("kinds")
    for rank in (0, 1):
        record = record_of_steps({"load": 1 + 8 * rank, **LAYERS}, rank=rank, world_size=2)
        storing.save_json(folder / f"{rank}.json", record)
    processes.command("report", "0.json", "1.json", "--html", "ranks.html", cwd=folder)
    records = {
        "costs": measured[1],
        "layers": record_of_steps(LAYERS, around=()),
        "crash": record_of_steps({"load": 5, "net": 1}, ending=ENDING),
        "gpu": record_of_steps({"load": 0.1, "net": 8}, around=(), timeline=(TIMELINE,)),
    }
    pages = {kind: written(folder / f"{kind}.html", record) for kind, record in records.items()}
    return pages | {"ranks": folder / "ranks.html", "comparison": compared(folder, *measured)}


def rows_found(page, text):
    page.get_by_role("searchbox").first.fill(text)
    return page.locator(".match").all_text_contents()


@pytest.mark.parametrize("kind", KINDS)
def test_each_string_of_a_page_can_be_found(kind, pages, opened):
    page = opened(pages[kind])
    page.locator("[aria-expanded=false]").evaluate_all("all => all.forEach(each => each.click())")
    texts = page.locator("main").evaluate(TEXTS)
    assert len(texts) > 30
    missing = page.evaluate(
        f"""texts => texts.filter(text => [...document.querySelectorAll("[type=search]")].every(box => {{
            const status = ({SEARCH})(box, text);
            ({SEARCH})(box, "");
            return status === "Rows that match: 0";
        }}))""",
        texts,
    )
    # The headings of a row's kernels go when a search closes the row.
    assert set(missing) <= {"time", "count", "FLOPs", "bytes", "its own kernels, in one call"}


@pytest.mark.parametrize("is_unfolded", [False, True])
def test_each_spelling_of_a_path_finds_its_row(is_unfolded, pages, opened):
    page = opened(pages["layers"])
    page.get_by_label("Each numbered layer").set_checked(is_unfolded)
    page.locator(".icicle button", has_text="attn").click()
    caption = page.locator("#step .caption b").inner_text()
    assert caption == "model/blocks.* (3 merged)/attn"
    for path in (caption, "model/blocks.*/attn", "model/blocks.1/attn", "model.blocks.1/model.blocks.1.attn"):
        assert {name.rpartition(".")[2] for name in rows_found(page, path)} == {"attn"}
    shortened = page.locator(".summary .link").inner_text()
    assert "..." in shortened and all(name.endswith(LONG) for name in rows_found(page, shortened) or [""])


def test_a_rank_finds_its_rows_and_other_text_its_place(pages, opened):
    page = opened(pages["ranks"])
    assert "load" in rows_found(page, "rank 1")
    assert rows_found(page, "is the slowest") == []
    page.locator(".elsewhere .link").first.click()
    assert page.locator(".found").inner_text().startswith("Rank 1 is the slowest")


@pytest.mark.parametrize("kind", KINDS)
def test_each_link_opens_one_marked_row_with_its_lines(kind, pages, opened):
    links = opened(pages[kind]).locator(".summary .link, .ranking .link")
    results = links.evaluate_all(
        """links => links.map(link => {
            link.click();
            const row = document.activeElement, table = row.closest("table");
            const lines = (part) => [...part.querySelectorAll(".source")].map(each => each.textContent);
            const promised = lines(link.closest("li"));
            const others = [...table.querySelectorAll(".kernels")].filter(each => {
                let above = each.closest("tr");
                while (!above.ariaLevel) above = above.previousElementSibling;
                return above !== row;
            });
            const isShown = promised.every(each => lines(row.nextElementSibling).includes(each));
            const marked = table.querySelectorAll("[aria-selected]");
            return [row.ariaSelected, marked.length, others.length, isShown];
        })"""
    )
    assert results and results == [["true", 1, 0, True]] * len(results)


def test_whatever_names_a_row_is_a_link(pages, opened):
    for kind in ("costs", "comparison"):
        page = opened(pages[kind])
        for name in page.locator(".ranking .what > span").all_inner_texts():
            assert re.search("tensors|weights|gradients|other ranges|state", name)
        assert page.locator(".summary li", has_text="Look first").locator(".link").count() == 1


@pytest.mark.parametrize("kind", KINDS)
def test_no_page_is_too_wide_or_shows_a_failed_figure(kind, pages, opened):
    page = opened(pages[kind])
    assert not re.search(r"NaN|undefined|Infinity|\bnull\b|\[object", page.locator("main").inner_html())
    for width in (1200, 720, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_split_of_a_gpus_step(pages, opened):
    page = opened(pages["gpu"])
    ids = page.locator("section").evaluate_all("all => all.map(each => each.id)")
    assert ids == ["split", "step", "idle", "kernels", "syncs", "ranges"]
    whole = page.locator(".split").bounding_box()
    boxes = {each.get_attribute("title"): each.bounding_box() for each in page.locator(".split > *").all()}
    assert list(boxes)[:5] == ["compute: 40%", "communication: 5%", "copies: 5%", "idle: 50%", "load: 40%"]
    idle, load = boxes["idle: 50%"], boxes["load: 40%"]
    assert idle["width"] == pytest.approx(whole["width"] / 2, abs=1)
    assert load["x"] == pytest.approx(idle["x"], abs=1) and load["y"] > idle["y"]


def test_memory_has_the_summarys_peak_on_a_linear_axis(measured, tmp_path, opened):
    record, steps = measured[1], [0, 1, 2, 3, 50, 99]
    memory = dataclasses.replace(
        record.costs.memory,
        peak=dataclasses.replace(record.costs.memory.peak, size=1010 << 20),
        step=0,
        levels=(Held((), -5), *record.costs.memory.levels),
        over_the_run=tuple(Level(step, -9, 1010 << 20 if step == 0 else step - 2) for step in steps),
    )
    record = dataclasses.replace(record, costs=dataclasses.replace(record.costs, memory=memory))
    page = opened(written(tmp_path / "p.html", record))
    assert not re.search("NaN|undefined", page.locator("main").inner_html())
    for part in (".summary", "#run .caption", "#memory .caption"):
        assert "0.986 GiB in step 0" in page.locator(part).inner_text()
    lefts = page.locator("#run .column").evaluate_all("all => all.map(each => each.x.baseVal.value)")
    assert [(left - lefts[0]) / (lefts[1] - lefts[0]) for left in lefts] == pytest.approx(steps, abs=0.01)


def test_each_bound_says_of_what(pages, opened):
    page = opened(pages["costs"])
    text = page.locator("main").inner_text()
    assert len(re.findall(r"\w-bound", text)) == len(re.findall(r"its own kernels are \w+-bound", text))
    assert "the bound are of one call, with all the ranges inside it" in page.locator("#ranges").inner_text()


def test_the_roofline_marks_lower_bounds_and_numbers_dots_that_overlap(pages, opened):
    page = opened(pages["costs"])
    page.evaluate(
        """() => {
            const alike = { place: [0], time: 1, flops: 1e9, bytes: 1e8 };
            const point = (index) => ({ ...alike, name: `r${index}`, lacksFlops: !index });
            const chart = roofline({ points: [0, 1, 2, 3, 4].map(point), peaks: {} });
            document.querySelector("#roofline").replaceChildren(element("div", {}, chart));
        }"""
    )
    assert "at least 1 G FLOP/s" in page.locator("circle.partial").get_attribute("aria-label")
    assert "lower bound" in page.locator("#roofline").inner_text() and page.locator(".leader").count() == 5
    boxes = [each.bounding_box() for each in page.locator("#roofline .dot").all()]
    for index, one in enumerate(boxes):
        for other in boxes[:index]:
            assert abs(one["x"] - other["x"]) > one["width"] or abs(one["y"] - other["y"]) > one["height"]


def test_a_right_to_left_name_leaves_the_sentence_in_order(tmp_path, opened):
    name = "\u05d8\u05e2\u05d9\u05e0\u05d4"
    page = opened(written(tmp_path / "p.html", record_of_steps({f"{name}/{name}": 9, "net": 1})))
    lefts = page.locator(".summary li").first.evaluate(
        """item => {
            const walker = document.createTreeWalker(item, NodeFilter.SHOW_TEXT);
            const range = new Range(), lefts = [];
            while (walker.nextNode()) {
                range.selectNode(walker.currentNode);
                if (walker.currentNode.data) lefts.push(range.getBoundingClientRect().left);
            }
            return lefts;
        }"""
    )
    assert len(lefts) > 4 and lefts == sorted(lefts)
    assert page.locator(".summary bdi").all_text_contents() == [name, name]


def test_a_long_name_keeps_its_mark(tmp_path, opened):
    record = record_of_steps({f"{LONG}.{number}": 9 if number else 90 for number in range(4)}, around=())
    page = opened(written(tmp_path / "p.html", record), width=390)
    mark, cell = (page.locator(each).first.bounding_box() for each in (".mark", "[aria-level] th"))
    assert mark["width"] > 50 and mark["x"] + mark["width"] <= cell["x"] + cell["width"]


def test_on_a_phone_the_sorted_column_stays_in_view(pages, opened):
    page = opened(pages["costs"], width=390)
    page.get_by_label("All columns").check()
    page.get_by_role("button", name="mean", exact=True).click()

    def is_in_view(heading):
        names, box = page.locator("#ranges th").first.bounding_box(), heading.bounding_box()
        return names["x"] + names["width"] - 1 <= box["x"] and box["x"] + box["width"] <= 390

    while page.keyboard.press("Tab") or page.locator("th :focus").count():
        assert is_in_view(page.locator("th:has(:focus)"))
    assert is_in_view(page.locator("[aria-sort]"))


def test_a_page_says_only_what_is_known_and_how_to_learn_more(pages, tmp_path, opened):
    def text_of(record):
        return opened(written(tmp_path / "p.html", record)).locator("main").inner_text()

    cold = text_of(record_of_steps({"load": 5, "net": 1}, 2, ending=dataclasses.replace(ENDING, step=0)))
    assert "cold calls" in cold and not re.search("Look first|Largest parts", cold)
    lines = opened(pages["layers"]).locator("main").inner_text().splitlines()
    (about_costs,) = [line for line in lines if re.search("cost|kernel|FLOP|bound", line, re.I)]
    assert "run --costs" in about_costs
    empty = text_of(record_of([]))
    assert empty.count("No range was timed") == 1 and "--auto" in empty


def test_a_comparison_tells_its_files_apart_and_starts_with_a_crash(tmp_path, opened):
    crashed = record_of_steps({"load": 1}, ending=ENDING, origin=Origin(script="job.py", exit_status=1))
    page = opened(compared(tmp_path, record_of_steps({"load": 5}), crashed))
    assert page.locator(".facts span").all_inner_texts()[:2] == ["A is main/times.json", "B is pr/times.json"]
    text = page.locator("main").inner_text()
    assert text.index("B died of ValueError in step 9") < text.index("B/A")


def test_work_that_has_moved_to_a_mixed_row_is_not_faster(tmp_path, opened):
    eager = record_of_steps({"norm": 2, "act": 2, "matmul": 5}, around=())
    kinds = {"mixed: norm + act": mixed("norm", "act")}
    compiled = record_of_steps({"mixed: norm + act": 3, "norm": 0.5, "matmul": 5}, kinds=kinds, around=())
    page = opened(compared(tmp_path, eager, compiled))
    row = page.locator("#changes tr", has=page.get_by_text("norm", exact=True))
    assert row.locator("[data-verdict]").inner_text() == "partly fused"
    assert "some of its work is in a mixed row" in page.locator(".notes").first.inner_text()


def test_a_folded_row_is_not_faster_for_a_layer_that_was_fused_whole(tmp_path, opened):
    eager = {f"net/{number}/{number}.{name}": 2 for number in (0, 1) for name in ("norm", "mlp")}
    compiled = {path: time for path, time in eager.items() if not path.endswith("1.norm")}
    kinds = {"mixed: 0 + 1.norm": mixed("0", "1.norm")}
    after = record_of_steps(compiled | {"net/mixed: 0 + 1.norm": 2}, kinds=kinds)
    page = opened(compared(tmp_path, record_of_steps(eager), after))
    rows_found(page, "norm")
    row = page.locator("#changes tr", has=page.get_by_text("norm", exact=True))
    assert row.locator("[data-verdict]").inner_text() == "partly fused"


def test_each_verdict_agrees_with_its_ratio(tmp_path, opened):
    before = {"spike": 2, "calm": lambda step: 900 if step == 7 else 1, "up": 1, "down": 2}
    after = {"spike": lambda step: 900 if step == 7 else 1, "calm": 2, "up": 2, "down": 1}
    page = opened(compared(tmp_path, *(record_of_steps(each, 40, around=()) for each in (before, after))))
    rows = [row.locator("td").all_text_contents() for row in page.locator("#changes [aria-level]").all()]
    judged = [(row[-1], float(row[2]) > 1) for row in rows if row[-1] in ("slower", "faster")]
    assert set(judged) == {("slower", True), ("faster", False)}
