"""Files as people really have them."""

import csv
import gzip
import io
import json
import zipfile

import pytest
import records
from foreign import FILES, operator_log, parsed

import infermeter
from infermeter.formats import files


def gist(record):
    return [(each.status, each.case, {name: m.value for name, m in each.metrics.items()}) for each in record.results]


def by_line(change):
    return lambda text: "".join(change(line) + "\n" for line in text.splitlines())


def from_a_page(text):
    numbers = "".join(f"{number}\n" for number in range(1, text.count("\n") + 1))
    wrapped = by_line(lambda line: f"| {line.strip()} | |")(text)
    return f"Sign in\nShow hidden characters\n{numbers}{wrapped}Terms [of use]\n"


MESSES = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "prompts": lambda text: f"(env) [me@box ~]$ python bench.py\n[INFO] starting\n{text}(env) [me@box ~]$\n",
    "colours": by_line(lambda line: f"\x1b[32m{line}\x1b[0m"),
    "timestamps": by_line(lambda line: f"2026-01-02T03:04:05.6789012Z {line}"),
    "readme": lambda text: f"Results\n=======\n\nWe got:\n\n```\n{text}```\n\nThanks.\n",
    "page": from_a_page,
    "unended": lambda text: text.rstrip("\n"),
}


@pytest.mark.parametrize("mess", MESSES)
@pytest.mark.parametrize("format", FILES)
def test_a_messy_file_gives_the_clean_files_result(format, mess):
    assert gist(parsed(MESSES[mess](FILES[format]))) == gist(parsed(FILES[format]))


@pytest.mark.parametrize("delimiter", [";", "\t", ","])
@pytest.mark.parametrize("format", ["ort-e2e", "operator-benchmark-csv"])
def test_a_spreadsheets_csv_gives_the_clean_files_result(format, delimiter):
    header, *rows = csv.reader(io.StringIO(FILES[format]))
    saved = [["Benchmarks"], [], [name.upper() for name in header]]
    for row in rows:
        saved += [[cell.replace(".", ",") if cell[0].isdigit() else cell for cell in row], [""] * len(row)]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(saved)
    assert gist(parsed(text.getvalue())) == gist(parsed(FILES[format]))


def test_an_ambiguous_number_is_refused_with_its_line_and_a_bad_cell_is_told():
    header = FILES["operator-benchmark-csv"].splitlines()[0]
    with pytest.raises(infermeter.UsageError, match=r"line 2: 1,234 may have a decimal comma"):
        parsed(f'{header}\nPyTorch,a,a_cpu,short,False,"1,234"\n')
    record = parsed(f"{header}\nPyTorch,a,a_cpu,short,False,=1+1\n")
    assert record.results[0].metrics["latency"].value is None
    assert "line 2" in record.findings[0].message


@pytest.mark.parametrize("format", ["openxla", "optimum-benchmark", "operator-benchmark-json"])
def test_a_json_document_cut_anywhere_is_refused_with_a_remedy(format):
    text = FILES[format].rstrip()
    for length in range(1, len(text)):
        with pytest.raises(infermeter.UsageError, match=r"Restore the file|Give a file of"):
            parsed(text[:length])


@pytest.mark.parametrize("indent", [None, 1])
def test_a_cut_json_document_gets_one_message_with_its_line(cli, folder, indent):
    text = json.dumps(json.loads(FILES["openxla"]), indent=indent)[:900]
    (folder / "cut.json").write_text(text)
    message = cli.refusal("show cut.json")
    assert f"cut.json, line {len(text.splitlines())}: the JSON" in message
    assert "cut short or damaged" in message and "Restore the file" in message


def test_a_damaged_json_line_is_skipped_and_the_others_are_read():
    line = json.dumps(json.loads(FILES["optimum-benchmark"]))
    for length in range(2, len(line)):
        record = parsed(f"{line}\n{line[:length]}\n{line}\n")
        assert gist(record) == gist(parsed(line)) * 2, length
        assert "line 2: the JSON is cut short or damaged" in record.findings[0].message, length


def test_our_own_lines_are_read_after_a_byte_order_mark():
    text = records.report(records.result(0.01)).render("jsonl")
    assert parsed(text.encode("utf-8-sig")) == parsed(text)


def test_a_workbook_is_refused_with_a_remedy(tmp_path):
    with zipfile.ZipFile(tmp_path / "results.xlsx", "w") as workbook:
        workbook.writestr(zipfile.ZipInfo("xl/workbook.xml"), "<workbook/>")
    with pytest.raises(infermeter.UsageError, match=r"is a binary file.*save a workbook as CSV"):
        infermeter.load(tmp_path / "results.xlsx")


@pytest.mark.parametrize("format", ["deeppool", "deeppool-d", "operator-benchmark", "operator-benchmark-csv"])
def test_a_file_cut_anywhere_gives_no_wrong_time(format):
    whole = [each.metrics["latency"].value for each in parsed(FILES[format]).results if each.metrics]
    warned = 0
    for length in range(1, len(FILES[format])):
        try:
            record = parsed(FILES[format][:length])
        except infermeter.UsageError:
            continue
        found = [each.metrics["latency"].value for each in record.results if each.metrics]
        assert record.findings or all(time in whole for time in found), length
        assert format.endswith("csv") or all(time in (None, *whole) for time in found), length
        warned += bool(found and record.findings)
    assert warned


@pytest.mark.parametrize("order", [1, -1])
def test_compare_splits_a_log_at_before_and_after(cli, order):
    parts = [f"# before\n$ run\n{operator_log(10.0)}", f"# after\n$ run\n{operator_log(30.0)}"][::order]
    assert [each["ratio"] for each in cli.json("compare -", stdin="".join(parts))["comparisons"]] == [pytest.approx(3)]


def test_gzip_and_a_folder_of_runs(tmp_path):
    run = tmp_path / "runs" / "a"
    run.mkdir(parents=True)
    whole = json.loads(FILES["optimum-benchmark"])
    for part in whole:
        (run / f"benchmark_{part}.json").write_text(json.dumps(whole[part]))
    (tmp_path / "profile").write_bytes(gzip.compress(FILES["deeppool-d"].encode()))
    (tmp_path / "notes.txt").write_text("nothing here")
    found = infermeter.load(tmp_path)
    assert sorted(str(each.case.get("model")) for each in found.results) == ["None", "None", "acme/net"]
    assert "notes.txt" in found.findings[0].message
    (run / "benchmark.json").write_text(FILES["optimum-benchmark"])
    assert len(infermeter.load(tmp_path).results) == 3


def test_a_cut_gzip_is_refused_with_a_remedy(tmp_path):
    (tmp_path / "cut").write_bytes(gzip.compress(operator_log(*range(1, 400)).encode())[:-200])
    with pytest.raises(infermeter.UsageError, match=r"is a damaged gzip file \(.*ended before.*\)\. Restore it"):
        infermeter.load(tmp_path / "cut")


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    for depth in (100, 100_000):
        with pytest.raises(infermeter.UsageError, match="nests deeper"):
            parsed('{"a":' * depth + "1" + "}" * depth)
    monkeypatch.setattr(files, "MAX_UNPACKED_BYTES", 1000)
    (tmp_path / "bomb").write_bytes(gzip.compress(bytes(10_000)))
    with pytest.raises(infermeter.UsageError, match="over the limit"):
        infermeter.load(tmp_path / "bomb")
