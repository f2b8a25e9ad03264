"""Input past a limit, and commands under a cap on address space, as a cluster's scheduler sets one."""

import gzip
import json
import resource
import time

import pytest
from command import slow_but
from foreign import FILES, parsed
from records import report, result

import infermeter


def capped(size):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_AS, (size, size))}


def test_the_page_has_its_tables_where_the_chart_engine_cannot_start(cli, folder):
    report(result(0.0123, batch=1), result(0.02, batch=2)).save("a.jsonl")
    done = cli("show a.jsonl -o page.html", **capped(16_000_000 << 10))
    page = (folder / "page.html").read_text()
    assert "12.3 ms" in page and "<svg" not in page
    assert "ulimit -v" in done.stderr and "ulimit -v" in page
    assert "ulimit -v" in cli("show a.jsonl -o chart.svg", 2, **capped(16_000_000 << 10)).stderr


def test_a_cap_that_leaves_room_costs_no_chart(cli, folder):
    report(result(batch=1), result(batch=2)).save("a.jsonl")
    cli("show a.jsonl -o page.html", **capped(1 << 44))
    assert "<svg" in (folder / "page.html").read_text()


HEADER, ROW = FILES["operator-benchmark-csv"].splitlines(keepends=True)[:2]
# What each begins with, and what it then repeats.
USELESS = {
    "lists": ("[", "[],"),
    "lines": ("", "a\n"),
    "objects": ("", '{"a": 1}\n'),
    "labels": ("", "# after\n"),
    "a header": (HEADER, "a,a\n"),
    "a row again and again": (HEADER, ROW),
    "empty entries": ('{"machine_info": {}, "benchmarks": [', "{},"),
    "one of our results": (report(result()).render("jsonl"), "{\n"),
}


@pytest.mark.parametrize("name", slow_but(USELESS, "lists", "lines"))
def test_a_small_gzip_of_nothing_useful_is_refused_within_seconds(cli, folder, name):
    first, repeated = (text.encode() for text in USELESS[name])
    member = gzip.compress(repeated * ((4 << 20) // len(repeated)))
    (folder / "small.gz").write_bytes(gzip.compress(first) + member * 100)
    start = time.monotonic()
    assert "it yourself" in cli("show small.gz", 2, **capped(4 << 30)).stderr
    assert time.monotonic() - start < 20


def test_a_large_file_without_results_is_refused():
    with pytest.raises(infermeter.UsageError, match=r"holds no result that can be read\. Give a file of"):
        parsed("nothing of use stands on this line\n" * 40_000)


def test_results_that_pack_well_are_still_read(tmp_path):
    line = json.dumps({**json.loads(FILES["optimum-benchmark"]), "padding": " " * 20_000}) + "\n"
    (tmp_path / "many.gz").write_bytes(gzip.compress(line.encode() * 300))
    assert len(infermeter.load(tmp_path / "many.gz").results) == 300


def test_endless_labels_or_entries_without_a_number_and_deep_lines_of_ours_are_refused():
    with pytest.raises(infermeter.UsageError, match="# before"):
        parsed("# after\nx\n" * 2000)
    with pytest.raises(infermeter.UsageError, match="no number"):
        parsed(json.dumps({"machine_info": {}, "benchmarks": [{}] * 20_000}))
    deep = json.loads("[" * 100 + "]" * 100)
    with pytest.raises(infermeter.UsageError, match="nests deeper"):
        parsed(report(result(params={"a": deep})).render("jsonl"))


@pytest.mark.parametrize(
    ("name", "text"), [("c.yaml", "a: [" + "[]," * 300_000), ("c.toml", "a" + ".a" * 400_000)], ids=["yaml", "toml"]
)
def test_a_config_far_past_its_limits_is_refused_before_it_is_parsed(cli, folder, name, text):
    (folder / name).write_text(text)
    assert "over the limit" in cli.refusal(f"run --config {name} --dry-run")
