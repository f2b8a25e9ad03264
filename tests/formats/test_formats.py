import csv
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import report, result
from simulation import Machine, Virtual, experiment

from infermeter import Report, UsageError, load
from infermeter.core.analysis.correctness import with_correctness
from infermeter.core.spec.record import Run
from infermeter.core.spec.settings import View
from infermeter.core.text.digits import quantity, ratio_texts
from infermeter.formats import native, table
from infermeter.report.view import page_of

NASTY = "</td><img onerror=x>|[a](b)\x1b[31m\n=1"


def compared():
    record = with_correctness(experiment(Virtual(Machine(), 0), [1, 1.3, 1]))
    return Report([Run("run", {"cpu": {"name": "virtual"}})], record.results, record.comparisons)


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
def test_a_record_survives_a_round_trip(tmp_path, name):
    original = compared()
    original.save(tmp_path / name)
    assert load(tmp_path / name).to_dict() == original.to_dict()


@pytest.mark.slow
@given(st.text(), st.floats(1e-9, 1e6), st.dictionaries(st.text(), st.none() | st.integers() | st.text(), max_size=3))
def test_any_name_and_value_survive_and_print(name, seconds, params):
    original = report(result(seconds, name=name, params=params), result(None, name=name))
    assert native.read_lines(original.render("jsonl").encode(), "x").results == original.results
    assert all(original.render(format) for format in ("table", "csv", "markdown", "html"))


def test_keys_that_we_do_not_know_are_kept(tmp_path):
    document = compared().to_dict()
    document["results"][0]["colour"] = "red"
    document["results"][0]["metrics"]["latency"]["p999"] = 1.0
    (tmp_path / "a").write_text(json.dumps(document))
    assert load(tmp_path / "a").to_dict()["results"] == document["results"]


def test_a_document_with_only_the_contracts_keys_opens(tmp_path):
    row = {"kind": "model", "name": "m", "case": {"batch": 1}, "status": "ok", "findings": []}
    rows = [{**row, "id": name, "metrics": {"latency": {"value": 0.0066, "unit": "s"}}} for name in "ab"]
    pair = {"baseline": "a", "candidate": "b", "case": {}, "metric": "latency", "outputs": "match"}
    pair.update(ratio=1.03, low=1.02, high=1.04, verdict="slower")
    document = {"format": "infermeter", "version": 1, "environment": {}, "results": rows, "comparisons": [pair]}
    (tmp_path / "a").write_text(json.dumps(document))
    assert "1.03x slower, 1.02 to 1.04" in load(tmp_path / "a").render()


@pytest.mark.parametrize("format", ["json", "jsonl"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, format, encoding):
    original = compared()
    (tmp_path / "a").write_text("\n" + original.render(format) + "\n", encoding=encoding, newline="\r\n")
    assert load(tmp_path / "a").to_dict() == original.to_dict()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "empty"),
        ("hello", "holds no result"),
        ("[" * 100_000, "nests deeper"),
        ('{"type": "other"}', "holds no result"),
        ('{"format": "infermeter", "version": 2}', "Upgrade"),
        ('{"format": "infermeter", "version": 1, "results": [{"id": "a"}]}', "results.0.kind"),
        ('{"format": "infermeter", "version": 1, "type": "result", "id": 5}', "line 1: id"),
    ],
    ids=range(7),
)
def test_a_bad_file_gets_one_clear_message(tmp_path, text, said):
    (tmp_path / "a").write_text(text)
    with pytest.raises(UsageError, match=said):
        load(tmp_path / "a")


def test_a_damaged_line_costs_only_itself(tmp_path):
    lines = report(result(batch=1), result(batch=2)).render("jsonl").splitlines()
    (tmp_path / "a").write_text("\n".join([lines[0][:30], lines[1][5:], lines[2]]))
    loaded = load(tmp_path / "a")
    assert [each.case["batch"] for each in loaded.results] == [2]
    assert [each.code for each in loaded.findings] == ["torn_line"] * 2


def test_users_text_stays_text():
    record = report(result(name="=cmd()", model=NASTY, params={"x": "@SUM(A1)"}), result(None, name=NASTY, batch=2))
    assert "\x1b" not in record.render()
    assert "<img" not in record.render("html") + record.render("markdown")
    assert "[a](b)" not in record.render("markdown")
    cells = [cell for row in csv.reader(io.StringIO(record.render("csv"))) for cell in row]
    assert {"'=cmd()", "'@SUM(A1)"} <= set(cells)


def test_csv_is_in_base_units_with_the_verdict_on_the_candidates_row():
    record = compared()
    rows = list(csv.DictReader(io.StringIO(record.render("csv"))))
    assert [float(row["latency_s"]) for row in rows] == [each.metrics["latency"].value for each in record.results]
    assert [row["verdict"] for row in rows[:2]] == ["", "slower"]


@pytest.mark.parametrize("width", [60, 80])
def test_tables_fit_the_terminal_and_lose_no_latency(width):
    record = compared()
    text = table.render(page_of(record, View(details=True)), width)
    assert max(map(len, text.splitlines())) <= width
    assert all(quantity(each.metrics["latency"].value, "s") in text for each in record.results)


def test_digits():
    assert [quantity(*each) for each in ((0.0066441, "s"), (0.99996, "s"), (903348224, "B"))] == [
        "6.64 ms",
        "1.00 s",
        "903 MB",
    ]
    assert ratio_texts(1.31, 1.2849, 1.3351, True) == ("1.31", "1.28", "1.34")
    assert ratio_texts(1.02, 1.0004, 1.04, True) == ("1.0200", "1.0004", "1.0400")
