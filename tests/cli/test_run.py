"""`infermeter run`, with real workers."""

import ast
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
from command import QUICK, codes

import infermeter

SCHEMA = json.loads(Path(infermeter.__file__).with_name("record.schema.json").read_text())


def test_a_sweep_prints_a_table_and_keeps_every_sample(cli, folder):
    done = cli(f"run f.py:nap --set ms=1,2 {QUICK}")
    assert "latency" in done.stdout and "\x1b" not in done.stdout + done.stderr
    (kept,) = folder.glob(".infermeter/*.jsonl")
    assert done.stderr == f"Kept in {kept.relative_to(folder)}.\n"
    lines = [json.loads(line) for line in kept.read_text().splitlines()]
    for line in lines:
        jsonschema.validate(line, SCHEMA)
    assert [line["type"] for line in lines] == ["run", "result", "result"]
    for result, ms in zip(lines[1:], (1, 2)):
        timed = [block for block in result["samples"] if block["phase"] == "timed"]
        assert sum(len(block["values"]) for block in timed) == result["metrics"]["latency"]["count"] == 15
        assert len({block["process"] for block in timed}) == 5
        assert result["metrics"]["latency"]["min"] >= ms / 1e3
    assert cli(f"show {kept}").stdout == done.stdout
    assert not cli.leftovers()


def test_the_document_keeps_the_contract(cli):
    document = cli.json("run f.py:nap --time 1s")
    jsonschema.validate(document, SCHEMA)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**document, "results": [{"id": "a"}]}, SCHEMA)
    (result,) = document["results"]
    assert result["case"] == {"model": "f.py:nap", "runtime": "python", "seed": 0, "params": {}, "direction": "forward"}
    assert result["metrics"]["latency"]["low"] <= result["metrics"]["latency"]["value"]
    assert all(metric["value"] or metric["reason"] for metric in result["metrics"].values())
    assert {block["phase"] for block in result["samples"]} == {"first_call", "warmup", "timed"}
    environment = document["environment"]
    assert environment["packages"]["pytest"] == pytest.__version__
    assert environment["python"]["version"] == sys.version.split()[0]
    assert environment["cpu"]["usable_cores"] == len(os.sched_getaffinity(0))


def test_a_factory_gets_what_it_names_and_keeps_its_own_defaults(cli, folder):
    document = cli.json(f"run f.py:arguments --batch 4 --seed 3 --set size=[1,2] {QUICK}")
    (given,) = map(ast.literal_eval, set((folder / "arguments.txt").read_text().splitlines()))
    assert given.pop("random") == __import__("random").Random(3).random()
    assert given == {"batch": 4, "seq": 7, "seed": 3, "device": "cpu", "dtype": "float32", "size": [1, 2]}
    (result,) = document["results"]
    assert (result["case"]["batch"], result["case"]["seq"]) == (4, 7)
    assert result["metrics"]["throughput"]["value"] == pytest.approx(4 / result["metrics"]["latency"]["value"])


def test_peak_memory_catches_a_short_spike_and_leaves_out_loading(cli):
    plain, spiked = cli.json("run f.py:spike --set megabytes=0,100 --iterations 1 --warmup 0")["results"]
    extra = spiked["metrics"]["peak_memory"]["value"] - plain["metrics"]["peak_memory"]["value"]
    assert extra == pytest.approx(100 << 20, rel=0.03)


def test_very_short_calls_are_timed_several_to_a_sample(cli):
    (result,) = cli.json("run f.py:nothing --time 0.1s")["results"]
    assert all(block["calls"] > 1 for block in result["samples"] if block["phase"] == "timed")
    assert "averaged_samples" in codes(result)


def test_non_finite_outputs_are_a_finding(cli):
    assert "non_finite" in codes(cli.json(f"run f.py:not_finite {QUICK}")["results"][0])


def test_a_model_that_prints_reaches_neither_the_protocol_nor_stdout(cli):
    assert cli.json(f"run f.py:talkative {QUICK}")["results"][0]["status"] == "ok"
    done = cli(f"run f.py:talkative {QUICK} --verbose")
    assert "on loading" in done.stderr and "on loading" not in done.stdout


def test_without_a_counter_energy_has_a_reason_or_is_labelled_an_estimate(cli):
    energy = cli.json(f"run f.py:nap {QUICK} --watts 50")["results"][0]["metrics"]
    if energy["energy"]["basis"] == "measured":
        pytest.skip("this machine has an energy counter")
    assert energy["energy"]["value"] == pytest.approx(50 * energy["latency"]["mean"])
    assert energy["efficiency"]["basis"] == "estimated"
    assert "Energy is unavailable" in cli(f"run f.py:nap {QUICK} --energy").stdout


def test_no_secret_is_kept(cli, folder, monkeypatch):
    monkeypatch.setenv("OTHER_PASSWORD", "hunter2-of-the-shell")
    words = "--env MY_TOKEN=hunter2-env --set api_key=hunter2-set --vs env=INDEX=https://me:hunter2@example.org"
    done = cli(f"run f.py:leaky {words} -o out.jsonl --format table", status=3)
    assert "were refused" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr + (folder / "out.jsonl").read_text()


def test_no_secret_is_kept_from_a_failure_on_a_fresh_input(cli, folder, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "hunter2-of-the-shell")
    (folder / "m.py").write_text(
        "import os, numpy\n"
        "def model(picky=0):\n"
        "    def call(x):\n"
        "        if picky and (x != 0.5).any():\n"
        "            raise RuntimeError('rejected ' + os.environ['MY_API_KEY'])\n"
        "        return 2 * x\n"
        "    return call, (numpy.full(8, 0.5),)\n"
    )
    done = cli(f"run m.py:model --vs set=picky=1 {QUICK} -o out.jsonl --format table", status=1)
    assert "rejected" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr + (folder / "out.jsonl").read_text()


def test_batch_max_finds_the_limit_and_a_sweep_names_the_best_batch(cli):
    done = cli(f"run f.py:bounded --batch 1,max,22 {QUICK}", status=3)
    assert "21 is the largest batch" in done.stdout
    assert "Best throughput: batch 21" in done.stdout
    assert "batch=22: out_of_memory" in done.stdout


def test_batch_max_retreats_if_repeated_calls_need_more_and_passes_over_a_broken_side(cli):
    document = cli.json(f"run f.py:bounded --batch max --set later=19 --vs set=most=x {QUICK}", 3)
    assert [(r["case"]["batch"], r["status"]) for r in document["results"]] == [(19, "ok"), (19, "failed")]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("f.py:npa", "Did you mean nap?"),
        ("g.py:nap", "Did you mean f.py?"),
        ("f.py", "f.py:FUNCTION"),
        ("f.py:nap --set mss=1", "Did you mean ms?"),
        ("f.py:nap --vs set=mss=1", "Did you mean ms?"),
        ("f.py:nap --batch 2", "no parameter batch"),
        ("f.py:nap --task fill-mask", "--set"),
        ("f.py:needs", "--set width=VALUE"),
        ("f.py:nap --bacth 2", "--batch"),
        ("f.py:nap --format jsno", "Did you mean json?"),
        ("f.py:nap -o missing/out.json", "no folder"),
        ("f.py:nap -o .", "cannot be written"),
        ("f.py:nap -o out.xyz", "--format"),
        ("f.py:nap -o f.py --format jsonl", "is also an input"),
        ("f.py:nap --python /no/python", "not a program"),
        ("f.py:nap --python /bin/false", "cannot run a worker"),
        ("f.py:nap --git main", "repository"),
        ("", "MODEL"),
    ],
)
def test_bad_input_is_told_in_one_line_before_any_measuring(cli, folder, words, said):
    before = (folder / "f.py").read_bytes()
    assert said in cli.refusal(f"run {words}")
    assert not list(folder.glob(".infermeter/*.jsonl"))
    assert (folder / "f.py").read_bytes() == before
    assert not cli.leftovers()


def test_a_syntax_error_names_its_line(cli, folder):
    (folder / "broken.py").write_text("\ndef f(:\n")
    assert "line 2" in cli.refusal("run broken.py:f")


@pytest.mark.parametrize(
    ("words", "said"),
    [("not_callable", "cannot be called"), ("lazy", "generator"), ("nap --dtype float16", "plain callable")],
)
def test_what_cannot_be_timed_truthfully_gets_no_number(cli, words, said):
    (result,) = cli.json(f"run f.py:{words}", status=3)["results"]
    assert (result["error"]["kind"], result["metrics"]) == ("unsupported", {})
    assert said in result["error"]["message"]


def test_output_goes_to_the_file_instead(cli, folder):
    for name, start in (("out.json", "{"), ("out.csv", "id,"), ("out.md", "**"), ("out.jsonl", '{"format"')):
        assert cli(f"run f.py:nap {QUICK} -o {name}").stdout == ""
        assert (folder / name).read_text().startswith(start)


def test_a_terminal_gets_a_progress_bar(cli):
    ours, theirs = pty.openpty()
    process = cli.start("run f.py:nap --time 1s --warmup 1", stderr=theirs, env={**os.environ, "TERM": "xterm"})
    process.communicate()
    seen = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert "sampling" in seen and "left" in seen


def test_help_has_examples_and_the_shell_completes(cli):
    assert "infermeter run FacebookAI" in cli("run --help").stdout
    asking = {"_INFERMETER_COMPLETE": "complete_bash", "COMP_WORDS": "infermeter run m --dtype bf", "COMP_CWORD": "4"}
    assert cli("", env={**os.environ, **asking}).stdout.split() == ["bfloat16"]


def test_doctor_reports_runtimes_meters_and_noise(cli):
    found = cli.json("doctor")
    assert found["runtimes"]["torch"]["available"] and found["meters"]["peak memory"]["available"]
    assert found["noise"]["resolution"] > 0
    assert "Noise" in cli("doctor").stdout


def test_importing_the_package_or_the_worker_needs_only_the_standard_library():
    source = str(Path(infermeter.__file__).parents[1])
    code = (
        f"import sys; sys.path.insert(0, {source!r}); import infermeter.core.worker.server, infermeter.sources.factory"
    )
    assert subprocess.run([sys.executable, "-S", "-c", code]).returncode == 0
