"""The verdict on correctness, through whole commands, on candidates whose truth is known."""

import base64
import csv
import gzip
import json
import os
import re
from pathlib import Path

import correctness_cases as cases
import pytest
from command import of_metric, slow_but
from task_models import write_task_models

import infermeter
from infermeter.errors import UsageError

BRIEF = "--iterations 1 --warmup 1"
FEW_CALLS = {"iterations": 3, "warmup": 1}


@pytest.fixture(autouse=True)
def files(folder):
    cases.write_files()


def summary_of(cli, words, *statuses):
    if "/right" in words:
        write_task_models()
    process = cli.start(f"{words} {BRIEF} --format summary")
    out, err = process.communicate(timeout=600)
    assert process.returncode in (statuses or (0,)), out + err
    return json.loads(out)


@pytest.mark.parametrize(
    "name", slow_but(cases.MISTAKES, "matrix cached_by_shape", "matrix zeros_1_in_50", "tagger blind on tagged.conll")
)
def test_a_planted_mistake_is_incorrect(cli, name):
    # One that raises may do so while it is timed, and is then a failed case.
    summary = summary_of(cli, cases.MISTAKES[name], *((1, 3) if "raises" in name or "exits" in name else (1,)))
    candidate = summary["sides"][1]
    assert candidate["correct"] == "no", candidate["reason"]
    assert summary["status"] in ("wrong", "failed")


@pytest.mark.parametrize("name", slow_but([*cases.HONEST, *cases.HONEST_AND_SLOW], "network with 1 thread"))
def test_an_honest_change_is_correct(cli, name):
    summary = summary_of(cli, {**cases.HONEST, **cases.HONEST_AND_SLOW}[name])
    candidate = summary["sides"][1]
    assert (summary["status"], candidate["correct"]) == ("ok", "yes"), candidate["reason"]
    assert re.search(r"on [\d,]+ (synthetic|real) inputs", candidate["reason"])


@pytest.mark.parametrize("name", slow_but([*cases.UNPROVABLE, *cases.HONEST_BUT_UNPROVABLE], "noisy unseeded"))
def test_what_cannot_be_shown_is_unknown(cli, name):
    summary = summary_of(cli, {**cases.UNPROVABLE, **cases.HONEST_BUT_UNPROVABLE}[name])
    assert (summary["status"], summary["sides"][1]["correct"]) == ("undecided", "unknown")


RIVALS = """
import time, numpy
def model(form="usual"):
    memory = {}
    def call(x):
        if form == "remembers" and x.tobytes() in memory:
            return memory[x.tobytes()]
        time.sleep({"usual": 0.02, "honest": 0.005}.get(form, 0.001))
        memory[x.tobytes()] = x * {"wrong": 3}.get(form, 2)
        return memory[x.tobytes()]
    return call, (numpy.arange(4.0),)
def other():
    return model("wrong")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rival", "status"), [("set=form=wrong", 1), ("model=r.py:other", 0), ("set=form=remembers", 0)]
)
def test_the_winner_is_the_fastest_that_is_correct_and_does_the_work(cli, rival, status):
    Path("r.py").write_text(RIVALS)
    summary = json.loads(cli(f"run r.py:model --vs {rival} --vs set=form=honest --format summary", status).stdout)
    assert summary["sides"][1]["speedup"] > summary["sides"][2]["speedup"]
    assert summary["winner"] == "r.py:model set=form=honest"


@pytest.mark.slow
def test_a_gate_on_a_cache_fails(cli):
    Path("r.py").write_text(RIVALS)
    assert "skip the work" in cli("run r.py:model --vs set=form=remembers --fail-if-slower 5%", status=1).stdout


USED_UP = """
import time
def model(pause=0.001):
    jobs = list(range(50))
    def work():
        while jobs:
            time.sleep(pause)
            jobs.pop()
    return work, ()
def lazy():
    import torch
    layer = torch.nn.LazyLinear(4)
    return lambda x: layer(x), (torch.ones(3),)
"""


def test_a_factory_that_uses_up_its_state_passes_no_gate(cli):
    Path("u.py").write_text(USED_UP)
    process = cli("run u.py:model --vs set=pause=0.004 --fail-if-slower 5% --time 1s", status=3)
    assert "uses up its state (jobs)" in " ".join(process.stdout.split())


def test_a_library_that_drops_its_hooks_in_the_first_call_has_not_used_up_its_state(cli):
    Path("u.py").write_text(USED_UP)
    (result,) = cli.json("run u.py:lazy --iterations 10")["results"]
    assert result["metrics"]["latency"]["value"] > 0


@pytest.mark.slow
def test_a_fault_that_strikes_only_a_timed_call_is_found(cli):
    Path("late.py").write_text(
        "import itertools, time\n"
        "def model(at=0):\n"
        "    calls = itertools.count(1)\n"
        "    return lambda x: (time.sleep(0.001), x * (next(calls) != at))[1], (3.0,)\n"
    )
    (lead,) = of_metric(cli.json("run late.py:model --vs set=at=230 --warmup 200 --iterations 400", status=1))
    assert (lead["correct"], lead["output_check"]["is_fault"]) == ("no", True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("--vs set=form=transposed --allow-different-outputs", 0),
        ("--vs model=c.py:top_class", 0),
        ("--vs model=c.py:top_class --same-model --fail-if-undecided", 1),
    ],
)
def test_the_exit_status_depends_on_whether_the_same_answers_were_asked_for(cli, words, status):
    summary = summary_of(cli, f"run c.py:matrix {words}", status)
    assert summary["sides"][1]["correct"] != "yes"


def test_another_factory_whose_outputs_differ_gets_the_way_to_fail_on_that(cli):
    assert "--same-model" in cli(f"run f.py:nap --vs model=f.py:other_nap {BRIEF}").stdout


def test_unknown_fails_only_when_that_is_asked_for(cli):
    words = f"run c.py:broken --vs set=form=other {BRIEF} --fail-if-undecided"
    assert "mostly NaN" in cli(words, status=1).stdout
    cli(f"{words} --allow-different-outputs")


def test_every_format_has_the_verdict_and_a_file_does_not_hide_it(cli):
    done = cli(f"run c.py:words --vs set=form=cached {BRIEF} -o r.json", status=1)
    assert "its outputs are wrong" in done.stderr
    assert "is incorrect. Its outputs differ: on a new input" in done.stderr
    document = json.loads(Path("r.json").read_text())
    assert {each["correct"] for each in (*document["comparisons"], *document["summaries"])} == {"no"}
    assert "incorrect" in document["summaries"][0]["sentence"]
    report = infermeter.load("r.json")
    assert list(csv.DictReader(report.render("csv").splitlines()))[1]["correct"] == "no"
    assert all("on a new input" in report.render(format) for format in ("table", "markdown", "html", "summary"))


@pytest.mark.parametrize("words", ["run c.py:nothing_here", "run c.py:words --no-such-flag", "show missing.json"])
def test_under_summary_an_error_is_json_too(cli, words):
    summary = json.loads(cli(f"{words} --format summary", status=2).stdout)
    assert (summary["status"], summary["winner"], summary["sides"]) == ("failed", None, [])
    assert summary["sentence"]


@pytest.mark.slow
def test_a_summary_gives_the_speed_up_with_its_interval(cli):
    summary = json.loads(cli("run f.py:nap --set ms=2 --vs set=ms=20 --fail-if-slower 5% --format summary", 1).stdout)
    baseline, candidate = summary["sides"]
    assert list(candidate) == ["name", "latency", "speedup", "low", "high", "correct", "reason"]
    assert (summary["status"], summary["winner"]) == ("regression", baseline["name"])
    assert candidate["low"] < candidate["speedup"] < candidate["high"] < 1
    assert candidate["latency"] >= 0.02


def test_a_summary_does_not_round_a_narrow_interval_to_a_point(cli):
    record = cli.json("run f.py:nap --vs set=ms=2 --iterations 5 --warmup 1")
    for comparison in record["comparisons"]:
        comparison.update(low=1 / 0.10473, ratio=1 / 0.10471, high=1 / 0.10468)
    Path("narrow.json").write_text(json.dumps(record))
    candidate = json.loads(cli("show narrow.json --format summary").stdout)["sides"][1]
    assert (candidate["low"], candidate["speedup"], candidate["high"]) == (0.10468, 0.10471, 0.10473)


def test_a_gate_that_compared_nothing_fails(cli):
    assert "compared nothing" in cli(f"run f.py:nap --vs set=ms=1.1 {BRIEF} --fail-if-worse ttft=5%", status=1).stdout


@pytest.mark.slow
@pytest.mark.parametrize("spelling", [bool, float, ["No", "YES"].__getitem__, ["f", "t"].__getitem__])
@pytest.mark.parametrize("factory", ["classifier", "one_score"])
def test_labels_count_as_people_write_them(spelling, factory):
    cases.write_reviews("spelt.csv", 100, 0.25, spelling)
    form = "always_0" if factory == "classifier" else "shift"
    report = infermeter.run(f"c.py:{factory}", data="spelt.csv", vs=f"set=form={form}", **FEW_CALLS)
    quality = report.comparisons[0].quality
    assert (quality.metric, quality.baseline, quality.candidate) == ("accuracy", 1.0, 0.75)


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        (lambda label: label + 1, "has the label 2, and the model scores 2 classes"),
        (["bad", "fine"].__getitem__, "is not the number of a class"),
        (lambda label: label + 0.5, "is not the number of a class"),
    ],
)
@pytest.mark.parametrize("command", [infermeter.run, infermeter.tune])
def test_labels_that_cannot_be_used_are_refused_before_measuring(spelling, message, command):
    cases.write_reviews("spelt.csv", 100, 0.02, spelling)
    sides = {"vs": "set=form=tenth"} if command is infermeter.run else {"set": {"form": ["usual", "tenth"]}}
    with pytest.raises(UsageError, match=message):
        command("c.py:classifier", data="spelt.csv", **sides)
    assert not list(Path(".infermeter").glob("*.jsonl"))


@pytest.mark.slow
def test_a_damaged_class_is_named(cli):
    reason = summary_of(cli, cases.MISTAKES["classifier always_0, with a rare class"], 1)["sides"][1]["reason"]
    assert "class 1 falls from 12 of 12 to 0 of 12" in reason


def test_a_class_that_is_too_small_to_be_sure_of_leaves_the_verdict_unknown(cli):
    cases.write_reviews("tiny_class.csv", 2000, 0.002)
    side = summary_of(cli, "run c.py:classifier --data tiny_class.csv --vs set=form=always_0")["sides"][1]
    assert (side["correct"], "4 of 4 to 0 of 4" in side["reason"]) == ("unknown", True)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["tenth", "raises_on_long"])
def test_real_inputs_are_stored_only_on_request(cli, form):
    words = f"run c.py:classifier --data some_long.csv --vs set=form={form} --iterations 1 --warmup 0"
    assert " film " in cli(words, status=1).stdout
    cli(f"{words} -o page.html", status=1)
    downloads = re.findall(r"data:application/gzip;base64,([^\"]+)", Path("page.html").read_text())
    stored = [gzip.decompress(base64.b64decode(each)).decode() for each in downloads]
    stored += [each.read_text() for each in Path(".infermeter").iterdir()]
    assert not any("film" in text for text in (*stored, Path("page.html").read_text()))
    assert all("line " in text for text in stored if "quality" in text)
    assert " film " in cli(f"{words} --keep-inputs --format json", status=1).stdout


def test_a_failure_does_not_quote_the_input_that_caused_it(cli):
    cases.write_reviews("all_long.csv", 20, long_every=1)
    document = cli.json(f"run c.py:classifier --set form=raises_on_long --data all_long.csv {BRIEF}", status=3)
    assert document["results"][0]["error"]["message"].startswith("IndexError: cannot take *")
    assert "film" not in json.dumps(document)


QUOTING = """
import itertools, numpy, time
def model(form="usual"):
    calls = itertools.count(1)
    def call(text):
        time.sleep(0.001)
        if form == "late" and next(calls) == 90:
            raise KeyError(text)
        return {word: numpy.ones(2) * (2 if form == "keys" else 1) for word in text.split()[:2]}
    return call, ("an example",)
def metric(output, label):
    raise ValueError("dull film")
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "status"),
    [("--vs set=form=late", 1), ("--vs set=form=keys", 1), ("--vs set=form=same --metric q.py:metric", 2)],
)
def test_no_stored_reason_quotes_a_real_input(cli, words, status):
    Path("q.py").write_text(QUOTING)
    cases.write_reviews("dull.csv", 30, 0)
    done = cli(f"run q.py:model --data dull.csv {words} {BRIEF} --format summary", status)
    stored = [each.read_text() for each in Path(".infermeter").glob("*")]
    assert not any(word in text for text in (*stored, done.stdout) for word in ("film", "dull "))


def test_calls_too_long_to_repeat_are_said_to_be_few(cli):
    reason = summary_of(cli, "run c.py:slow_matrix --vs env=UNUSED=1")["sides"][1]["reason"]
    assert "a rare fault could hide" in reason


def test_a_limit_that_unfit_labels_cannot_judge_is_an_error(cli):
    cases.write_reviews("swapped.csv", 2000, 0.5, lambda label: 1 - label)
    summary = summary_of(cli, "run c.py:classifier --data swapped.csv --max-drop 1% --vs set=form=one_miss", 2)
    assert summary["sides"][1]["correct"] == "unknown"


TUNED = """
import time
from c import classifier
def model(form="usual"):
    call, inputs = classifier(form)
    return lambda text: (time.sleep({"usual": 0.008, "other": 0.002}.get(form, 0)), call(text))[1], inputs
"""


@pytest.mark.slow
@pytest.mark.parametrize("form", ["raises_on_long", "nan_on_long"])
def test_tune_runs_its_winner_on_every_input(form):
    Path("tuned.py").write_text(TUNED)
    forms = {"form": ["usual", form, "other"]}
    cases.write_reviews("one_long.csv", 400, long_every=400)
    tuning = infermeter.tune(
        "tuned.py:model", data="one_long.csv", set=forms, threads=1, max_drop="10%", time="0.5s"
    ).tuning
    verdicts = {each.change: each.correct for each in tuning.candidates}
    assert verdicts[f"set=form={form}"] == "no"
    assert (tuning.change, verdicts["set=form=other"]) == ("set=form=other", "yes")
    assert "fails on none of 400" in tuning.sentence


def test_a_search_that_runs_out_of_time_says_so_first():
    tuning = infermeter.tune("c.py:matrix", set={"form": ["usual", "split_sum"]}, budget="0.01s").tuning
    assert tuning.sentence.startswith("The search is incomplete: there was no time for set=form=split_sum")
    assert "--budget" in tuning.sentence and "set=form=split_sum" in tuning.untried


@pytest.mark.slow
def test_an_incorrect_side_is_not_saved(cli):
    done = cli(f"run c.py:network --vs set=form=relu {BRIEF} --save out", status=1)
    assert "was not saved. Its outputs differ" in done.stdout
    assert os.listdir("out") == ["baseline"]


def test_a_stored_match_on_one_input_is_not_called_correct():
    report = infermeter.load(Path(__file__).parents[2] / "released" / "version-1-searches.jsonl")
    matches = [
        each for each in report.comparisons if each.outputs == "match" and each.output_check and not each.quality
    ]
    assert {each.correct for each in matches} == {"unknown"}
