"""`show` and `compare`."""

import pytest
from command import QUICK, of_metric
from records import report, result


def test_show_reads_files_folders_and_stdin_and_exits_0_whatever_the_rows_say(cli, folder):
    (folder / "runs").mkdir()
    report(result(None)).save("runs/a.jsonl")
    report(result(model="other")).save("runs/b.json")
    assert len(cli.json("show runs")["results"]) == len(cli.json("show runs runs/b.json")["results"]) == 2
    assert "crash in load" in cli("show -", stdin=(folder / "runs/a.jsonl").read_text()).stdout
    assert "Did you mean a.jsonl?" in cli.refusal("show runs/aa.jsonl")
    assert "also an input" in cli.refusal("show runs/b.json -o runs/b.json")


@pytest.mark.slow
def test_compare_two_real_runs(cli, monkeypatch):
    cli(f"run f.py:from_environment {QUICK} -o base.jsonl")
    monkeypatch.setenv("NAP", "30")
    cli(f"run f.py:from_environment {QUICK} -o new.json")
    assert of_metric(cli.json("compare base.jsonl new.json"))[0]["verdict"] == "slower"
    assert "Gate tripped" in cli("compare base.jsonl new.json --fail-if-slower 3% --format markdown", 1).stdout
    assert "two files" in cli.refusal("compare base.jsonl")
    cli("show base.jsonl new.json -o both.jsonl")
    assert "slower" in cli("compare both.jsonl").stdout
    cli(f"run f.py:from_environment --env NAP=broken {QUICK} -o broken.jsonl", 3)
    assert "used to work" in cli("compare base.jsonl broken.jsonl", 3).stdout


def test_one_file_from_vs_is_judged_again_by_its_paired_intervals(cli):
    live = of_metric(cli.json(f"run f.py:nap --vs set=ms=20 {QUICK} -o both.jsonl"))[0]
    again = of_metric(cli.json("compare both.jsonl --fail-if-slower 3%", 1))[0]
    assert (again["low"], again["method"]) == (live["low"], "interleaved")
    assert "measure again" in cli.refusal("compare both.jsonl --confidence 99%")
