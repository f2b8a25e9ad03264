"""No output lands on an input, and no file that is replaced is lost."""

import os
from pathlib import Path

import correctness_cases
import pytest

import infermeter
from infermeter.errors import UsageError

ONCE = "--iterations 1 --warmup 0"
WITH_DATA = "run c.py:classifier --data balanced.csv"


@pytest.fixture(autouse=True)
def files(folder):
    correctness_cases.write_files()
    os.symlink("balanced.csv", "link.csv")
    os.link("balanced.csv", "hard.csv")
    for name in ("model/config.json", "texts/one.txt", "prompts.txt", "net.onnx", "job.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("{}")
    Path("suite.yaml").write_text("cases:\n  - model: f.py:nap\n")


@pytest.mark.parametrize(
    ("words", "output"),
    [
        (WITH_DATA, "balanced.csv"),
        (WITH_DATA, "../work/balanced.csv"),
        (WITH_DATA, "link.csv"),
        (WITH_DATA, "hard.csv"),
        (f"{WITH_DATA} --vs data=rare_class.csv", "rare_class.csv"),
        (f"{WITH_DATA} --metric f.py:nap --format json", "f.py"),
        (f"{WITH_DATA} --format json", "c.py"),
        ("tune c.py:classifier --data balanced.csv", "balanced.csv"),
        ("run c.py:classifier --data texts", "texts/one.txt"),
        ("run c.py:classifier --data texts", "texts/new.txt"),
        ("run model", "model/config.json"),
        ("run net.onnx --format json", "net.onnx"),
        ("generate model --prompts prompts.txt", "prompts.txt"),
        ("run --command 'cat job.txt'", "job.txt"),
        ("run --command 'wc -l <job.txt|cat'", "job.txt"),
        ("run f.py:nap --set answer=job.txt", "job.txt"),
        ("run --config suite.yaml --format json", "suite.yaml"),
    ],
)
def test_an_output_that_is_an_input_is_refused(cli, words, output):
    before = Path(output).read_bytes() if Path(output).exists() else None
    assert "is also an input" in cli.refusal(f"{words} -o {output}")
    assert before == (Path(output).read_bytes() if Path(output).exists() else None)


def test_results_may_not_go_into_the_saved_folder(cli):
    os.mkdir("out")
    assert "--save's folder" in cli.refusal("run c.py:network --save out -o out/README.md")


def test_stored_results_do_not_replace_what_they_were_measured_on(cli):
    cli(f"{WITH_DATA} {ONCE} -o r.jsonl")
    assert "is also an input" in cli.refusal("show r.jsonl -o balanced.csv")
    with pytest.raises(UsageError, match="is also an input"):
        infermeter.load("r.jsonl").save("balanced.csv")


def test_a_file_that_is_no_known_input_is_kept_when_it_is_replaced(cli):
    before = Path("balanced.csv").read_bytes()
    assert "What it held is kept" in cli(f"run f.py:nap {ONCE} -o balanced.csv").stderr
    assert [each.read_bytes() for each in Path(".infermeter-replaced").glob("*.csv")] == [before]
