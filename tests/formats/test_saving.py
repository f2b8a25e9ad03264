"""No command loses stored measurements."""

import fcntl
from pathlib import Path

import pytest
from command import QUICK
from foreign import FILES
from records import report, result

import infermeter


def times(path):
    return [each.metrics["latency"].value for each in infermeter.load(path).results]


@pytest.fixture(autouse=True)
def saved(folder):
    report(result(0.01)).save("a.jsonl")


def test_a_file_of_lines_is_added_to_and_nothing_is_added_twice(cli, folder):
    report(result(0.02)).save("old.jsonl")
    before = (folder / "old.jsonl").read_text()
    assert "added to" in cli("show a.jsonl -o old.jsonl").stderr
    cli("show a.jsonl -o old.jsonl")
    assert times("old.jsonl") == [0.02, 0.01]
    assert (folder / "old.jsonl").read_text().startswith(before)
    report(result(0.03)).save("b.json")
    cli("compare a.jsonl b.json -o old.jsonl")
    assert (times("old.jsonl"), len(infermeter.load("old.jsonl").comparisons)) == ([0.02, 0.01, 0.03], 1)


@pytest.mark.parametrize(
    ("name", "held", "flags"),
    [
        ("old.json", report(result(0.02)).render("json"), ""),
        ("old.jsonl", report(result(0.02)).render("jsonl"), "--format csv"),
        ("old.json", '{"format": "infermeter", "version": 2}', ""),
        ("old.json", FILES["optimum-benchmark"], "--format optimum-benchmark"),
        ("old.csv", FILES["ort-e2e"], ""),
        ("old.txt", "nap: Mean +- std dev: 1.08 ms +- 0.05 ms\n", ""),
    ],
    ids=range(6),
)
def test_show_refuses_to_replace_other_measurements(cli, folder, name, held, flags):
    (folder / name).write_text(held)
    assert "would be lost" in cli.refusal(f"show a.jsonl -o {name} {flags}")
    assert (folder / name).read_text() == held


@pytest.mark.parametrize("output", ["out.json", "out.csv", "out.md", "out.json --format optimum-benchmark"])
def test_a_conversion_can_be_made_again_when_its_input_has_grown(cli, folder, output):
    cli(f"show a.jsonl -o {output}")
    first = (folder / output.split()[0]).read_text()
    with pytest.warns(UserWarning, match="added to"):
        report(result(0.02, batch=2)).save("a.jsonl")
    cli(f"show a.jsonl -o {output}")
    assert len((folder / output.split()[0]).read_text()) > len(first)
    if output == "out.md":  # nothing in Markdown shows that we wrote it, so it is kept like any other file
        assert [copy.read_text() for copy in (folder / ".infermeter-replaced").glob("*.md")] == [first]
    else:
        assert not (folder / ".infermeter-replaced").exists()


def test_a_run_replaces_its_output_and_keeps_what_was_there(cli, folder):
    report(result(0.5)).save("out.json")
    done = cli(f"run f.py:nap {QUICK} -o out.json")
    (kept,) = Path(".infermeter-replaced").glob("*-out.json")
    assert str(kept) in done.stderr
    assert times(kept) == [0.5] != times("out.json")


def test_a_file_that_a_run_is_writing_is_left_alone(cli, folder):
    (folder / "live.jsonl").write_text((folder / "a.jsonl").read_text())
    with (folder / "live.jsonl").open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "a run is writing it" in cli("show a.jsonl -o live.jsonl", 2).stderr
        assert (folder / "live.jsonl").stat().st_ino == Path(f"/dev/fd/{held.fileno()}").stat().st_ino


def test_a_private_file_stays_private_when_it_is_written_again(folder):
    report(result(0.01)).save("a.md")
    (folder / "a.md").chmod(0o600)
    report(result(0.02)).save("a.md")
    assert (folder / "a.md").stat().st_mode & 0o777 == 0o600


def test_the_answer_of_a_search_is_added_with_its_steps(cli):
    cli(f"tune f.py:nap --set ms=30,1 {QUICK} -o tuned.jsonl")
    for _ in range(2):
        cli("show tuned.jsonl -o a.jsonl")
    assert [tuning.change for tuning in infermeter.load("a.jsonl").tunings] == ["set=ms=1"]
