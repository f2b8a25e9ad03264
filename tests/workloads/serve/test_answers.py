"""The verdict on servers' answers, across sides and under load."""

import json
import math
import random
import shlex
import shutil
from pathlib import Path

import answering_server
import language_models
import pytest
from command import of_metric
from scipy.stats import entropy

from infermeter.workloads.serve.answers.built_in import PROMPTS
from infermeter.workloads.serve.answers.difference import compare, divergence
from infermeter.workloads.serve.answers.messages import Answer, Position

BRIEF = "--iterations 4 --warmup 0 --new-tokens 12"
DATA = f"--data chats.jsonl {BRIEF}"


def server(**options):
    return shlex.quote(answering_server.command(**options))


def versus(*candidates, **baseline):
    others = (shlex.quote(f"serve={server(**options)}") for options in candidates)
    return f"generate --serve {server(**baseline)} " + " ".join(f"--vs {other}" for other in others)


def write_rows(rows):
    Path("chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


@pytest.fixture
def chats(cli):
    write_rows({"messages": [{"role": "user", "content": prompt.text}]} for prompt in PROMPTS)


def codes_of(comparison):
    return [finding["code"] for finding in comparison["findings"]]


def test_the_divergence_of_whole_lists_is_scipys_and_that_of_short_ones_is_below_it():
    generator = random.Random(0)
    for _ in range(50):
        ours = [math.exp(generator.gauss(0, 2)) for _ in range(30)]
        theirs = [weight * math.exp(generator.gauss(0, 0.5)) for weight in ours]
        whole = [{str(token): weight / sum(side) for token, weight in enumerate(side)} for side in (ours, theirs)]
        short = [dict(sorted(side.items(), key=lambda entry: -entry[1])[:10]) for side in whole]
        assert divergence(*whole) == pytest.approx(entropy(ours, theirs), abs=1e-4)
        assert 0.3 * entropy(ours, theirs) < divergence(*short) <= entropy(ours, theirs) + 1e-4


def test_lists_with_no_token_in_common_lie_far_apart():
    assert divergence({"a": 0.9, "b": 0.05}, {"c": 0.9, "d": 0.05}) > 2


def answer(*tokens, is_cut=False):
    positions = [Position.of(token, [(token, math.log(0.6)), ("", math.log(0.3))]) for token in tokens]
    return Answer("".join(position.token for position in positions), positions, is_cut=is_cut)


def test_servers_may_tell_the_end_token_and_a_characters_bytes_as_they_like():
    assert compare(answer("a", "b", "<|im_end|>"), answer("a", "b")).parted_at is None
    assert compare(answer("a", "\ufffd", "é", "b"), answer("a", "é", "b")).parted_at is None
    assert compare(answer("a", "b", "c"), answer("a", "b", is_cut=True)).parted_at is None
    stopped = compare(answer("a", "b", "c"), answer("a", "b"))
    assert (stopped.parted_at, stopped.margin) == (2, pytest.approx(math.log(2)))


def test_tokens_without_text_excuse_only_texts_that_agree():
    garbage = Answer("a\ufffd\ufffd", answer("a", "\ufffd", "\ufffd", "x").positions)
    assert compare(answer("a", "b", "c"), garbage).parted_at == 1
    first, second = (Answer(f"a{letter}b", answer("a", "\ufffd", "\ufffd", "b").positions) for letter in "中国")
    assert (compare(first, first).positions, compare(first, second).positions) == (4, 2)


def test_noise_passes_and_an_error_fails_with_the_divergence_that_was_planted(cli, chats):
    words = versus({"form": "legacy"}, {"error": 0.6, "log": "log"}, {"template": "other words"})
    document = cli.json(f"{words} {DATA}", status=1)
    honest, lossy, other_template = of_metric(document, "latency")
    assert (honest["correct"], lossy["correct"], other_template["correct"]) == ("yes", "no", "no")
    assert honest["quality"]["noise_floor"] < 0.001 and honest["quality"]["inputs"] == 48

    quiet, true_divergences = random.Random(0), []
    for context in map(str, range(1000)):
        sides = [answering_server.Model(error=error, noise=0) for error in (0, 0.6)]
        ours, theirs = (dict(answering_server.log_probabilities(side, context, quiet)) for side in sides)
        true_divergences.append(sum(math.exp(ours[word]) * (ours[word] - theirs[word]) for word in ours))
    assert lossy["quality"]["candidate"] == pytest.approx(sum(true_divergences) / 1000, rel=0.25)
    assert "templates_differ" in codes_of(other_template) and "templates_differ" not in codes_of(lossy)

    asked = [body for body in map(json.loads, Path("log").read_text().splitlines()) if body.get("logprobs")]
    assert {body["messages"][0]["content"] for body in asked} == {prompt.text for prompt in PROMPTS}
    assert not any(body["temperature"] or "ignore_eos" in body for body in asked)
    assert any(body["messages"][-1]["role"] == "assistant" for body in asked), "it continues from the baseline's prefix"
    assert not any(prompt.text in json.dumps(document) for prompt in PROMPTS), "no prompt is stored"


def test_built_in_prompts_are_named_and_the_worst_are_shown(cli):
    shown = " ".join(cli(f"{versus({'error': 1})} {BRIEF}", status=1).stdout.split())
    assert all(words in shown for words in ("built-in prompt", "parts at", "differs from itself"))


@pytest.mark.slow
def test_a_loss_can_be_allowed_and_a_failure_cannot(cli, chats):
    words = versus({"error": 0.6}, {"chokes_on": "sunset"}, {"by_letters": True, "error": 3})
    document = cli.json(f"{words} {DATA} --max-drop 0.3", status=1)
    lossy, failing, other_tokenizer = of_metric(document, "latency")
    assert (lossy["correct"], failing["correct"]) == ("yes", "no")
    assert "1 of 48" in failing["correct_reason"] and "sunset" not in failing["correct_reason"]
    assert "tokenizers_differ" in codes_of(other_tokenizer)


@pytest.mark.slow
def test_without_probabilities_only_plain_cases_are_decided(cli, chats):
    equal, other_model = {"form": "none", "noise": 0}, {"form": "none", "error": 5}
    words = versus(equal, {"form": "none", "noise": 0.1}, {"form": "numbered", "noise": 0.1}, other_model, noise=0)
    comparisons = of_metric(cli.json(f"{words} {DATA}", status=1), "latency")
    assert [comparison["correct"] for comparison in comparisons] == ["yes", "unknown", "unknown", "no"]


@pytest.mark.slow
def test_a_baseline_that_does_not_repeat_itself_gives_no_verdict(cli, chats):
    (comparison,) = of_metric(cli.json(f"{versus({'noise': 0.4}, noise=0.4)} {DATA}"), "latency")
    assert comparison["correct"] == "unknown" and comparison["quality"]["noise_floor"] > 0.01


@pytest.mark.slow
def test_the_users_metric_decides(cli):
    write_rows({"instruction": f"Say {number}", "output": "an"} for number in range(100))
    Path("metric.py").write_text("def is_long(answer, label):\n    return len(answer) > 10 and label == 'an'\n")
    words = versus({"error": 1}, {"fault": "stop", "bears": 0, "faulty_from": 1}, {"error": 9})
    document = cli.json(f"{words} {DATA} --metric metric.py:is_long --max-drop 0.04", status=1)
    other_words, cut_short, unrelated = of_metric(document, "latency")
    assert (other_words["correct"], other_words["quality"]["metric"]) == ("yes", "is_long")
    assert other_words["quality"]["details"]["kl"]["candidate"] > 0.1
    assert (cut_short["correct"], unrelated["correct"]) == ("no", "unknown")


@pytest.mark.slow
def test_references_are_scored_as_sacrebleu_scores_them(cli):
    from sacrebleu.metrics import CHRF

    def written(prompt, error):
        context, model = prompt, answering_server.Model(error=error, noise=0)
        for _ in range(12):
            context += answering_server.log_probabilities(model, context, random.Random())[0][0]
        return context.removeprefix(prompt)

    prompts = [prompt.text for prompt in PROMPTS]
    write_rows({"prompt": prompt, "reference": written(prompt, 0)} for prompt in prompts)
    words = versus({"form": "none", "noise": 0, "error": 0.3}, form="none", noise=0)
    (comparison,) = of_metric(cli.json(f"{words} {DATA}", status=1), "latency")
    expected = CHRF().corpus_score([written(each, 0.3) for each in prompts], [[written(each, 0) for each in prompts]])
    assert comparison["quality"]["metric"] == "chrf"
    assert comparison["quality"]["candidate"] == pytest.approx(expected.score / 100)


@pytest.mark.parametrize(
    "options",
    [
        {"fault": "corrupt", "faulty_from": 5},
        pytest.param({"fault": "unknown"}, marks=pytest.mark.slow),
        pytest.param({"fault": "abort"}, marks=pytest.mark.slow),
        pytest.param({"fault": "length", "faulty_from": 1}, marks=pytest.mark.slow),
        pytest.param({"fault": "garble"}, marks=pytest.mark.slow),
        pytest.param({"fault": "stop", "faulty_from": 3}, marks=pytest.mark.slow),
        pytest.param({"fault": "corrupt", "form": "none", "noise": 0}, marks=pytest.mark.slow),
    ],
)
def test_answers_that_break_only_under_load_are_wrong(cli, chats, options):
    done = cli(f"generate --serve {server(**options)} {DATA} --concurrency 8 --format summary", status=1)
    summary = json.loads(done.stdout)
    assert (summary["status"], summary["sides"][0]["correct"]) == ("wrong", "no")
    assert "With 8 requests at once" in summary["sentence"]


def test_answers_that_hold_under_load_are_said_to(cli, chats):
    assert "The answers hold under load" in cli(f"generate --serve {server()} {DATA} --rate 200").stdout
    (result,) = cli.json("show .infermeter")["results"]
    assert result["under_load"]["correct"] == "yes" and result["under_load"]["streams"] > 1


@pytest.mark.slow
def test_a_candidate_that_breaks_under_load_does_not_win(cli, chats):
    done = cli(f"{versus({'fault': 'corrupt'}, gap=0.002)} {DATA} --concurrency 4 --format summary", status=1)
    summary = json.loads(done.stdout)
    assert [side["correct"] for side in summary["sides"]] == ["yes", "no"]
    assert summary["winner"] != summary["sides"][1]["name"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["corrupt", "abort"])
def test_a_capacity_counts_no_load_with_broken_or_aborted_answers(cli, chats, fault):
    faulty = server(fault=fault, bears=4, faulty_from=1, gap=0.002)
    words = f"generate --serve {faulty} --data chats.jsonl --new-tokens 8 --concurrency max --limit p50=60ms --time 4s"
    (result,) = cli.json(f"{words} --allow-different-outputs")["results"]
    metrics = result["metrics"]
    if metrics["capacity"]["value"]:
        assert metrics["most_streams"]["value"] <= 4
    else:  # too few requests were timed at the load that the answers bear
        assert "answers break" in metrics["capacity"]["reason"] and result["setup"]["safe_streams"] <= 4


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on the PATH")
def test_a_local_model_is_the_reference_for_its_served_copy(cli):
    model = language_models.save_with_tokenizer(Path("model"))
    copy = language_models.write_gguf(model, Path("copy.gguf"))
    words = ["red", "river", "horse", "night", "water"]  # The tiny tokenizer knows no capitals or stops.
    write_rows({"prompt": f"{first} {second} story"} for first in words for second in words)
    (comparison,) = of_metric(cli.json(f"generate {model} --vs model={copy} {DATA}"), "latency")
    assert comparison["correct"] == "yes" and comparison["quality"]["candidate"] < 1e-4
