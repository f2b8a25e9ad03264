"""The page, in a real browser."""

import base64
import gzip
import random
import shutil
import time
from dataclasses import replace
from pathlib import Path

import pytest
import records
import torch
from compared import FASTER, accuracy, compared, tuned
from foreign import FILES, parsed
from playwright.sync_api import sync_playwright

import infermeter
from infermeter.core.spec.record import Finding, Metric, Tried
from infermeter.core.stats.changes import change_points
from infermeter.core.stats.intervals import Estimate

HOSTILE = '</script><img src="http://127.0.0.1:9/x" onerror="window.hit=1">\x1b[31m${x}'
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PHONE = {"width": 375, "height": 700}


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        pytest.skip("no Chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def opened(browser, tmp_path):
    complaints, pages = [], []

    def open_page(report, **options):
        report.save(path := tmp_path / f"{len(pages)}.html")
        pages.append(page := browser.new_page(**options))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.on("request", lambda request: complaints.extend([request.url] * (request.url != path.as_uri())))
        page.goto(path.as_uri())
        return page

    yield open_page
    for page in pages:
        page.close()
    assert complaints == []


def sweep(*seconds):
    return records.report(
        *(records.result(each, batch=2**power) for power, each in enumerate(seconds)), cpu={"name": "A"}
    )


def column(page, index):
    return page.locator("table").first.locator(f"tbody tr:visible td:nth-child({index})").all_inner_texts()


def test_tables_sort_by_quantity_and_filter(opened):
    page = opened(sweep(2.0, 0.0009, 0.03, None))
    for expected in (["2", "4", "1", "8"], ["1", "4", "2", "8"], ["1", "2", "4", "8"]):
        page.get_by_role("button", name="latency").first.click()
        assert column(page, 1) == expected
    page.get_by_role("searchbox").first.fill("FAIL")
    assert column(page, 1) == ["8"]
    assert "failed" in page.locator('[data-chart="latency-by-batch"] svg').text_content()


def test_a_hostile_name_stays_text_everywhere(opened):
    named = [
        replace(
            records.result(0.01, name=HOSTILE, params={HOSTILE: HOSTILE * n}, model=HOSTILE),
            findings=[Finding("a", HOSTILE)],
        )
        for n in (1, 2)
    ]
    report = infermeter.compare(
        records.report(*named, os=HOSTILE), records.report(*(replace(each, id=each.id + "b") for each in named))
    )
    page = opened(report)
    assert (page.evaluate("window.hit"), page.locator("img").count(), page.locator("script").count()) == (None, 0, 1)
    assert page.locator("h1").first.inner_text().startswith("</script><img")
    assert "<img" not in report.render("markdown")
    assert "\x1b" not in report.render("table")


def test_the_answer_leads_and_the_page_fits_a_phone_in_the_dark(opened):
    report = infermeter.compare(
        sweep(0.01, 0.02),
        replace(sweep(0.03, 0.02), runs=[replace(sweep().runs[0], environment={"cpu": {"name": "B"}})]),
    )
    page = opened(report, viewport={"width": 375, "height": 700}, color_scheme="dark")
    text = page.locator("main").inner_text()
    assert (
        text.index("3.00x slower")
        < text.index("What is doubtful")
        < text.index("Evidence")
        < text.index("What differs")
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    assert page.evaluate("getComputedStyle(document.querySelector('svg text')).fill") == "rgb(223, 228, 234)"
    data = page.get_by_role("link", name="The record").get_attribute("href").partition(",")[2]
    assert parsed(gzip.decompress(base64.b64decode(data))).comparisons == report.comparisons


@pytest.mark.parametrize("format", ["optimum-benchmark", "openxla", "deeppool", "ort-e2e", "operator-benchmark"])
def test_each_tools_file_gets_a_page_with_a_chart(opened, format):
    record = parsed(FILES[format])
    assert opened(infermeter.Report(record.runs, record.results)).locator("figure svg").count()


def axis_titles(spec):
    channels = (each["encoding"].get(name) for each in spec["layer"] for name in "xy")
    return {each["title"] for each in channels if each and each["type"] == "quantitative" and each.get("axis")}


@pytest.mark.slow
def test_charts_follow_the_data_and_every_axis_has_its_unit(folder):
    model, other = (torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU()) for _ in range(2))
    layers = infermeter.layers(model, vs=other, inputs=torch.ones(2, 8), iterations=30, warmup=1)
    step = Metric(0.01, "s", by_position=[0.01, 0.02, 0.03])
    rates = {
        "ttft": Metric(0.1, "s"),
        "decode_step": step,
        "output_throughput": Metric(9.0, "tokens/s"),
        "energy": Metric(2.0, "J"),
    }
    served = [
        replace(records.result(prompt_tokens=p, concurrency=c), metrics=rates, samples=[])
        for p in (8, 16)
        for c in (1, 2)
    ]
    charts = {**layers.charts(), **records.report(*served).charts()}
    assert {"ratios", "waterfall", "icicle", "roofline", "distribution", "samples"} <= charts.keys()
    assert {"ttft-by-prompt-tokens", "step-by-position", "ttft-under-load", "energy"} <= charts.keys()
    assert "heat-map" not in charts
    for chart in charts.values():
        assert all("(" in title or "ratio" in title for title in axis_titles(chart.spec))
        assert chart.svg().startswith("<svg")
    assert list(layers.to_frame()["kind"]) == ["model", "layer", "layer", "gap"] * 2
    assert "<svg" in layers._repr_html_()


def test_a_chart_is_saved_by_name_or_all_into_a_folder(cli, folder):
    (folder / "x.json").write_text(FILES["openxla"])
    (folder / "all").mkdir()
    cli("show x.json --chart throughput-by-batch -o one.png")
    assert (folder / "one.png").read_bytes().startswith(b"\x89PNG")
    cli("show x.json --format svg -o all")
    assert sorted(each.name for each in (folder / "all").iterdir()) == [
        "latency-by-batch.svg",
        "throughput-by-batch.svg",
    ]
    assert "Did you mean latency-by-batch" in cli.refusal("show x.json --chart latency-by-bacth -o two.svg")


def test_a_folder_of_runs_shows_where_a_case_changed(tmp_path):
    for number in range(10):
        seconds = (0.02 if number >= 6 else 0.01) * (1 + number % 3 / 100)
        records.report(records.result(seconds), git={"commit": f"c{number}"}).save(tmp_path / f"{number}.jsonl")
    history = infermeter.load(tmp_path)
    assert "at c6" in history.render()
    assert "history" in history.charts()


@pytest.mark.parametrize("count", [8, 12, 60])
def test_change_points_are_rarely_found_in_noise_and_usually_where_they_are(count):
    chance = random.Random(0)
    noise = [[chance.lognormvariate(0, 0.08) for _ in range(count)] for _ in range(400)]
    assert sum(bool(change_points(each)) for each in noise) <= 20
    doubled = ([value * (1 + 4 * (at >= count // 2)) for at, value in enumerate(each)] for each in noise)
    assert sum(count // 2 in change_points(each) for each in doubled) >= 320


@pytest.mark.parametrize("format", FILES)
def test_the_terminal_needs_only_80_columns(format):
    record = parsed(FILES[format])
    assert max(map(len, infermeter.Report(record.runs, record.results).render().splitlines())) <= 80


def layered(**seconds):
    """A model of these layers, by their paths."""
    whole = replace(records.result(sum(seconds.values())), rows=len(seconds))
    rows = (
        replace(records.result(each, name=path, layer=path), kind="layer", parent=whole.id, setup={"type": "Linear"})
        for path, each in seconds.items()
    )
    return records.report(whole, *rows)


def layer_table(page):
    return page.locator("table:has([data-level])").first


def names(table):
    return [each.strip() for each in table.locator("tbody tr:visible td:first-child").all_inner_texts()]


NESTED = {"a.slow": 0.05, "a.quick": 0.001, "b.middle": 0.02, **{f"b.blocks.{n}": 0.002 for n in range(4)}}


def test_a_folded_row_opens_and_layers_stay_with_their_parents(opened):
    page = opened(layered(**NESTED))
    table = layer_table(page)
    closed = names(table)
    table.locator("[aria-expanded]").click()
    assert len(names(table)) == len(closed) + 4
    table.get_by_role("button", name="total", exact=True).click()
    order = names(table)
    assert order.index("b") < order.index("middle") < order.index("a") < order.index("quick") < order.index("slow")
    table.locator("xpath=../..").get_by_role("searchbox").fill("quick")
    assert names(table) == ["a", "quick"]


def test_unlike_layers_do_not_fold():
    shown = layered(**{f"blocks.{n}": 0.003 if n == 2 else 0.002 for n in range(4)}).render(details=True)
    assert "3.00 ms" in shown


def test_the_filter_sees_whole_names_takes_no_time_for_a_size_and_counts(opened):
    long = "a-model-with-a-long-name/" * 2 + "onnxruntime" + "/and-a-long-end" * 3
    cases = [(0.032, 1, "x"), (0.01, 32, "x"), (0.02, 2, long), (0.04, 4, "x")]
    page = opened(records.report(*(records.result(s, batch=b, params={"p": p}) for s, b, p in cases)))
    for words, batches in (("32", ["32"]), ("onnxruntime", ["2"])):
        page.get_by_role("searchbox").first.fill(words)
        assert set(batches) <= {*column(page, 1), *column(page, 2)} and len(column(page, 1)) == 1
    assert page.locator("output").first.inner_text() == "1 of 4 rows"


def test_many_runs_get_an_overview_with_the_failures_first(opened, tmp_path):
    (runs := tmp_path / "runs").mkdir()
    for number in range(12):
        made = records.report(records.result(None if number == 11 else 0.01, name="why", model=f"net{number}"))
        made = replace(made, runs=[replace(made.runs[0], command=["infermeter", "run", f"net{number}"])])
        made.save(runs / f"{number:02}.jsonl")
    page = opened(infermeter.load(runs))
    first = page.locator("nav li").first
    assert "net11" in first.inner_text() and "crash in load: why" in first.inner_text()
    assert page.evaluate("document.documentElement.scrollHeight") < 5000
    first.get_by_role("link").click()
    page.wait_for_selector("#run-12 details[open]")
    assert "infermeter run net11" in page.locator("#run-12").text_content()


def test_a_phone_shows_a_figure_print_shows_all_rows_and_keys_read_a_chart(opened):
    report = records.report(*(records.result(0.01 * n, batch=n) for n in range(1, 61)))
    page = opened(report, viewport={"width": 375, "height": 700})
    box = page.locator("table").first.get_by_text("10.0 ms").first.bounding_box()
    assert box["x"] + box["width"] <= 375
    page.locator("figure > div").first.press("ArrowRight")
    assert "ms" in page.locator("figure output").first.inner_text()
    page.emulate_media(media="print")
    assert page.locator(".table").first.evaluate("each => each.scrollHeight <= each.clientHeight + 1")


def top_of(locator):
    return locator.first.bounding_box()["y"]


def is_within_a_phone(locator):
    box = locator.first.bounding_box()
    return box["x"] >= 0 and box["x"] + box["width"] <= PHONE["width"]


def test_the_evidence_on_correctness_is_below_the_answer_and_above_every_chart(opened):
    worst = [{"place": "row 3", "drop": 1.0, "input": HOSTILE, "baseline": "north", "candidate": HOSTILE}]
    page = opened(compared(FASTER, quality=accuracy(0.8, "lost", worst=worst, worse_inputs=28)))
    evidence = page.locator(".correctness")
    for text in ("v=1 is incorrect", "Judged on 1,000 inputs", "1 of 28 inputs", "row 3: </script><img", '"north"'):
        assert text in evidence.inner_text()
    assert top_of(page.locator(".answer")) < top_of(evidence) < top_of(page.locator("figure"))
    assert top_of(evidence) < 500
    assert page.locator("img").count() == 0


def test_a_correct_candidate_shows_its_evidence_once_for_all_its_cases(opened):
    text = opened(compared(FASTER, batches=(1, 2, 4))).locator(".correctness").inner_text()
    assert "v=1 is correct in all 3 cases. At batch=1: Its outputs match on 3 synthetic inputs." in text
    assert text.count("the relative error is 1e-07") == 1


def test_a_phone_shows_speed_and_correctness_without_scrolling(opened):
    table = opened(compared(FASTER, Estimate(0.8, 0.79, 0.81)), viewport=PHONE).locator("table").first
    assert is_within_a_phone(table.get_by_text("2.00x")) and is_within_a_phone(table.get_by_text("matches"))
    lossy = Tried("runtime=onnxruntime quantize=dynamic-int8", "lost", "a", 0.25, quality=accuracy(0.85, "lost"))
    table = opened(tuned("threads=2", lossy), viewport=PHONE).locator("table").first
    assert all(is_within_a_phone(table.get_by_text(text)) for text in ("4.00x", "lost", "85.00%"))


def test_a_table_that_goes_on_beyond_the_screen_says_so(opened):
    page = opened(compared(FASTER, batches=(1, 2)), viewport=PHONE)
    page.wait_for_selector(".cue:visible")
    page.set_viewport_size({"width": 1200, "height": 700})
    page.wait_for_selector(".cue:visible", state="detached")


def test_the_download_of_a_page_opens_with_show(opened, cli):
    report = compared(FASTER, quality=accuracy(0.8, "lost"))
    page = opened(report)
    with page.expect_download() as started:
        page.get_by_role("link", name="The record").click()
    started.value.save_as(Path(started.value.suggested_filename).absolute())
    assert cli("show results.jsonl.gz").stdout == report.render()


class Nap(torch.nn.Module):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def forward(self, x):
        time.sleep(self.seconds)
        return x + 1


def test_a_page_of_layers_compared_names_the_layer_that_changed(opened, folder):
    before, after = (torch.nn.Sequential(Nap(0.001), Nap(seconds)) for seconds in (0.001, 0.02))
    report = infermeter.layers(before, vs=after, inputs=torch.ones(2), iterations=10, warmup=1)
    page = opened(report, viewport=PHONE)
    changes = page.locator("section", has_text="Which layer changed")
    first_row = changes.locator("tbody tr").first
    assert first_row.locator("td").first.inner_text() == "1 (Nap)"
    assert is_within_a_phone(first_row.get_by_text("x slower"))
    waterfall = page.locator('[data-chart="waterfall"]')
    assert top_of(page.locator(".correctness")) < top_of(changes) < top_of(waterfall)
    assert is_within_a_phone(waterfall.locator("svg"))
    waterfall.locator("> div").press("ArrowRight")
    assert waterfall.locator("output").inner_text().startswith("1: ")


@pytest.mark.slow
def test_a_page_of_check_gives_each_verdict_and_a_command_that_repeats_the_failure(opened, cli):
    shutil.copy(Path(__file__).parents[1] / "workloads" / "check" / "kernels.py", "k.py")
    report = infermeter.check("k.py", "k.py:Honest", "k.py:DropsTail", iterations=2, warmup=1, threads=1)
    page = opened(report, viewport=PHONE)
    answer = page.locator(".answer")
    assert "k.py:Honest is correct on 12 inputs" in answer.inner_text()
    assert "k.py:DropsTail is incorrect" in answer.locator(".bad").inner_text()
    assert top_of(answer) < top_of(page.locator("table")) < top_of(page.locator("svg, h2"))
    assert is_within_a_phone(page.locator("table").first.get_by_text("WRONG"))
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    command = answer.locator("code").inner_text()
    assert cli(command.removeprefix("infermeter "), status=1).stdout.startswith("k.py:DropsTail is incorrect")
