"""The page of ``--html``, in real Chromium."""

import json
import re

import pytest

from compat_nvtx.profiler.record import storing
from support import processes
from support.program_files import copy_program, line_of, programs_beside
from support.records import record_of_steps

pytestmark = pytest.mark.fresh
PROGRAMS = programs_beside(__file__)
NASTY = "</script><img src=x onerror=alert(1)><!--$title"  # as in JOB
JOB = PROGRAMS / "markup_in_a_name.py"


def names(page, section="ranges"):
    return page.locator(f"#{section} [aria-level] .name").all_inner_texts()


def sections(page):
    return page.locator("section").evaluate_all("all => all.map(each => each.id)")


def focused(page):
    return page.evaluate("document.activeElement.querySelector('.name')?.textContent")


def test_it_opens_on_the_answer_and_users_text_stays_text(folder, opened):
    page = opened(folder / "b.html")
    assert sections(page) == ["step", "parts", "peak", "ranges", "roofline", "memory", "run"]
    for first in (page.locator("#parts li").first, page.locator("#peak li").nth(1)):
        assert first.bounding_box()["y"] < 600 and NASTY in first.locator(".what > :first-child").inner_text()
        assert (
            first.locator(".source").last.inner_text().startswith(f"{line_of(JOB, 'x.repeat')} x = x.repeat")
        )
    assert page.locator("img").count() == 0 and page.locator("#roofline circle").count() == 2


def test_with_no_known_peak_rates_the_other_costs_stay(folder, opened):
    """The file is that of a device with no data sheet, whose kernels were not timed."""
    record = json.loads((folder / "b.json").read_text())
    record["costs"]["peaks"] = []
    for row in record["rows"]:
        row["kernels"] = [each | {"flops": 8, "time_ms": None} for each in row["kernels"] or ()] or None
        row["measured"] = row["kernels"] and row["measured"]
    (folder / "unknown.json").write_text(json.dumps(record))
    processes.command("report", "unknown.json", "--html", "unknown.html", cwd=folder)
    page = opened(folder / "unknown.html")
    assert sections(page) == ["step", "parts", "peak", "ranges", "roofline", "memory", "run"]


def test_each_cell_is_that_of_the_text(folder, opened):
    lines = processes.command("report", "b.json", "--unfold", cwd=folder).stdout.splitlines()
    first = next(number for number, line in enumerate(lines) if line.startswith("range ")) + 1
    page = opened(folder / "b.html")
    page.get_by_label("Each numbered layer").check(), page.get_by_label("All columns").check()
    while (closed := page.locator("#ranges [aria-expanded=false]")).count():
        closed.first.click()
    texts = "[...row.querySelectorAll('.name, td')].map(each => each.textContent).join(' ')"
    rows = page.locator("#ranges [aria-level]").evaluate_all(f"rows => rows.map(row => {texts})")
    assert len(rows) > 20
    expected = [" ".join(line.rstrip("# ").split()) for line in lines[first : first + len(rows)]]
    assert [row.split(" ") for row in rows] == [
        line.split(" ")[: len(row.split(" "))] for row, line in zip(rows, expected, strict=True)
    ]
    assert not lines[first + len(rows)].startswith(" ")


def test_search_sort_and_opening_down_to_a_line(folder, opened):
    page = opened(folder / "b.html")
    in_order = names(page)
    for first in (NASTY, None):
        page.locator("th button", has_text="peak memory").click()
        assert (names(page)[0] == NASTY) == bool(first)
    page.locator("th button", has_text="peak memory").click()
    assert names(page) == in_order
    page.get_by_role("searchbox").fill("ATEN::GELU_B")
    assert names(page) == ["backward", "model (backward)", "numbered layers (3 merged)", "1"]
    assert re.search(
        rf"aten::gelu_backward.*{line_of(JOB, 'model(x)')} model\(x\)",
        page.locator(".kernels").inner_text(),
        re.S,
    )
    page.get_by_role("searchbox").fill("nothing has this")
    assert names(page) == [] and "match: 0" in page.get_by_role("status").inner_text()


def test_the_keyboard_alone_zooms_the_chart_and_walks_the_tree(folder, opened):
    page = opened(folder / "a.html")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    page.locator(".summary .link").last.focus()
    press("Tab")
    while not page.evaluate("document.activeElement.textContent").startswith("model"):
        press("ArrowRight")
    press("Enter")
    boxes = page.locator(".icicle button")
    assert boxes.nth(1).inner_text().startswith("model") and boxes.nth(1).bounding_box()["width"] > 1100
    press("Tab", "Enter")
    assert focused(page) == "model"
    press("ArrowDown", "ArrowRight", "ArrowDown", "Enter")
    assert focused(page) == "0" and "aten::addmm" in page.locator(".kernels").inner_text()
    press("ArrowLeft", "ArrowLeft")
    assert focused(page) == "numbered layers (3 merged)" and page.locator(".kernels").count() == 0


def test_it_is_light_or_dark_and_fits_a_notebook_cell(folder, opened):
    for scheme, is_dark in (("light", False), ("dark", True)):
        page = opened(folder / "b.html", width=720, color_scheme=scheme)
        paper, ink = (
            int(re.search(r"\d+", page.evaluate(f"getComputedStyle(document.body).{each}"))[0])
            for each in ("backgroundColor", "color")
        )
        assert (ink - paper) * (1 if is_dark else -1) > 180
        assert page.evaluate(
            "[...document.querySelectorAll('html, .scroll')].every(e => e.scrollWidth <= e.clientWidth)"
        )


def test_two_files_show_what_changed(folder, opened):
    arguments = "compare", "a.json", "b.json", "--costs", "--fail-above", "5", "--html", "c.html"
    shown = processes.command(*arguments, cwd=folder, status=1).stdout
    page = opened(folder / "c.html")
    assert page.get_by_role("alert").inner_text() == shown.splitlines()[-1]
    assert "x.repeat" in page.locator("#counts .source").first.inner_text()
    assert re.search("slower.*bytes rose by", page.locator("#changes tr", has_text=NASTY).inner_text(), re.S)


def test_ranks_show_their_spread(folder, opened):
    for rank, name in enumerate("ab"):
        record = json.loads((folder / f"{name}.json").read_text())
        (folder / f"{rank}.json").write_text(json.dumps(record | {"rank": rank}))
    processes.command("report", "0.json", "1.json", "--html", "r.html", cwd=folder)
    page = opened(folder / "r.html")
    assert page.locator("#ranks tr", has_text=NASTY).inner_text().endswith("rank 1")
    assert page.locator(".spread").count() == len(names(page, "ranks"))


MANY = PROGRAMS / "many_rows.py"


def test_10000_rows_are_not_all_built_and_each_can_be_found(tmp_path, opened):
    copy_program(MANY, tmp_path)
    processes.command("run", "--html", "many.html", "job.py", cwd=tmp_path)
    page = opened(tmp_path / "many.html")
    assert len(names(page)) == 150 and page.locator("*").count() < 5000
    page.get_by_role("button", name="Show more").click()
    assert len(names(page)) == 600
    page.get_by_role("searchbox").fill("inner4999")
    assert names(page) == ["outer4999", "inner4999"]


@pytest.mark.parametrize("file", ["timing-1.json", "timing-2.json", "timing-3.json", None])
def test_released_files_and_an_empty_job_have_a_page(file, tmp_path, opened):
    (tmp_path / "job.py").write_text("import torch")
    command = ("report", processes.TESTS / "data" / file) if file else ("run",)
    processes.command(*command, "--html", "p.html", *["job.py"] * (not file), cwd=tmp_path)
    page = opened(tmp_path / "p.html")
    assert names(page) if file else page.locator("main").inner_text().count("No range was timed") == 1


def test_a_page_replaces_none_of_its_inputs(folder):
    for command in (("report", "a.json", "--html", "a.json"), ("run", "--html", "job.py", "job.py")):
        assert "would overwrite" in processes.command(*command, cwd=folder, status=2).stderr


def search(page, text, section="ranges"):
    page.locator(f"#{section} input[type=search]").fill(text)
    return page.locator(f"#{section} .match").all_inner_texts()


def page_of(folder, *arguments, name="made.html"):
    processes.command(*arguments, "--html", name, cwd=folder)
    return folder / name


def saved(folder, name, record):
    storing.save_json(folder / name, record)
    return name


def test_paths_shapes_and_lines_lead_to_rows(folder, opened):
    page = opened(folder / "b.html")
    assert search(page, "model/*/0") == ["0"]
    assert search(page, "float32[256, 256]") and page.locator("#ranges .hit").count() > 0
    for entry in page.locator("#parts li").all():
        assert search(page, entry.locator(".what > :first-child").inner_text())
        assert search(page, entry.locator(".source").first.inner_text())
    page = opened(page_of(folder, "compare", "a.json", "b.json"))
    entry = page.locator("#largest .link").first
    assert search(page, entry.inner_text(), "changes")
    entry.click()
    assert focused(page) in entry.inner_text()


def test_enter_opens_a_row_while_text_is_selected(folder, opened):
    page = opened(folder / "b.html")
    page.locator("#parts .source").first.select_text()
    row = page.locator("#ranges [aria-expanded=false]").first
    row.focus()
    page.keyboard.press("Enter")
    assert page.evaluate("document.activeElement.ariaExpanded") == "true"


@pytest.mark.parametrize("width", [390, 700])
def test_names_and_kernels_stay_in_view(folder, opened, width):
    page = opened(folder / "b.html", width=width)
    search(page, "aten::addmm")
    scroll = page.locator("#ranges .scroll")
    scroll.evaluate("each => each.scrollLeft = 1000")
    assert page.locator("#ranges .name").first.bounding_box()["x"] > 0
    kernel = page.locator("#ranges .hit .what").first.bounding_box()
    assert kernel["width"] > 200 and kernel["x"] + kernel["width"] <= width
    assert scroll.evaluate("each => each.scrollWidth - each.clientWidth") == 0 or width == 390


def test_the_slowest_rank_comes_first_and_a_missing_one_is_named(tmp_path, opened):
    def rank(number, load):
        costs = {"load": load, "backward": 10 - load, "backward/net (backward)": 1}
        kinds = {"net (backward)": {"phase": "backward"}}
        return saved(
            tmp_path, f"{number}.json", record_of_steps(costs, kinds=kinds, rank=number, world_size=3)
        )

    page = opened(page_of(tmp_path, "report", rank(0, 1), rank(1, 9)))
    assert page.locator(".summary li").first.inner_text() == "There is no record of rank 2."
    assert page.locator("option").all_inner_texts() == ["rank 1, the slowest", "rank 0"]
    assert page.locator("#leads li").count() == 1 and search(page, "backward", "ranks")
    assert "rank 0 waits for rank 1" in page.locator("#ranks").inner_text()
    page.select_option("select", "rank 0")
    assert "step/backward" in page.locator("#parts li").first.inner_text()


def test_a_comparison_names_its_files_and_its_filter(folder, opened):
    page = opened(page_of(folder, "compare", "a.json", "b.json", "--costs", "--only", "model"))
    assert page.locator("#counts h2").inner_text() == "The work of a step, only in model"
    assert page.locator(".facts span").all_inner_texts()[:2] == ["A is a.json", "B is b.json"]


def test_names_stay_as_typed_and_keep_their_ends(tmp_path, opened):
    typed = [
        "a\u3000b\xa0c",
        "\u0645\u06cc\u200c\u0634\u0648\u062f",
        "\U0001f469\u200d\U0001f52c",
        "a`b",
        "x" * 200 + "end",
    ]
    record = record_of_steps(dict.fromkeys(typed, 1), around=())
    page = opened(page_of(tmp_path, "report", saved(tmp_path, "t.json", record)))
    assert page.locator("#ranges .name").all_text_contents() == typed
    name, text = (
        page.locator("#ranges .name").last.bounding_box(),
        page.locator("#ranges .name bdi").last.bounding_box(),
    )
    assert text["x"] + text["width"] == pytest.approx(name["x"] + name["width"], abs=1)


def test_the_charts_can_be_read_without_a_pointer(folder, opened):
    page = opened(folder / "b.html")
    assert (
        page.locator("#roofline .dots li").count() == 2
        and "Bound by" in page.locator("#roofline").inner_text()
    )
    assert " ms" in page.locator("#memory svg").text_content()
    page.locator("#run [tabindex='0']").focus()
    page.keyboard.press("Home")
    first = page.locator("#run .caption").inner_text()
    page.keyboard.press("ArrowRight")
    assert "in step" in first != page.locator("#run .caption").inner_text()


def test_unfolding_keeps_rows_open_and_a_hidden_column_does_not_sort(folder, opened):
    page = opened(folder / "b.html")
    page.locator("#ranges .name", has_text=re.compile("^model$")).click()
    page.get_by_label("Each numbered layer").check()
    assert {"0", "1", "2"} <= set(names(page))
    page.get_by_label("All columns").check()
    page.get_by_role("button", name="p95").click()
    page.get_by_label("All columns").uncheck()
    assert page.locator("#ranges [aria-sort]").count() == 0
    page = opened(page_of(folder, "report", "b.json", "--top", "7"))
    assert page.locator("#parts li").count() == 7
