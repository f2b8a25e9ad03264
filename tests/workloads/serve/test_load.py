"""Mixed requests, embeddings, servers that we start, and their capacity."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import language_models
import pytest
import scripted_server
from command import codes, of_metric
from scripted_server import serving

SCRIPTED = f"{sys.executable} {scripted_server.__file__}"


def bodies(log="log"):
    return [json.loads(line) for line in Path(log).read_text().splitlines()]


@pytest.mark.slow
def test_both_sides_get_the_same_mixed_lengths_and_prompts_share_only_their_prefix(cli):
    with serving(log="a", first=0.001, gap=0.0) as first, serving(log="b", first=0.001, gap=0.0) as second:
        words = f"--url {first} --vs url={second} --prompt-tokens 20-60 --new-tokens 2-9 --shared-prefix 10"
        document = cli.json(f"generate {words} --iterations 30 --warmup 0 --limit ttft.p50=1h")
    ours, theirs = (
        [each["parts"] for each in side["samples"] if each["phase"] == "timed"] for side in document["results"]
    )
    for name, least, most in (("prompt_tokens", 20, 60), ("output_tokens", 2, 9)):
        assert [each[name] for each in ours] == [each[name] for each in theirs]
        counts = {count for each in ours for (count,) in each[name]}
        assert len(counts) > 4 and least <= min(counts) <= max(counts) <= most
    last = [each["prompt"].split() for each in bodies("a") if "ignore_eos" in each][-6:-1]
    assert len({tuple(each[:10]) for each in last}) == 1 < len({tuple(each[10:14]) for each in last})
    assert not {"other_length", "other_prompt_length"} & codes(document["results"][0])
    assert "limited ttft.p50" in cli("show .infermeter").stdout


def test_prompts_and_lengths_from_data(cli):
    Path("rows.csv").write_text('prompt,max_tokens\n"red, green",3\nblue sky above,5\n')
    with serving(log="log") as url:
        (result,) = cli.json(f"generate --url {url} --data rows.csv --iterations 6")["results"]
        Path("rows.csv").write_text("prompt,max_tokens\nred,many\n")
        assert "line 2: the answer's length" in cli.refusal(f"generate --url {url} --data rows.csv")
    assert {(each["prompt"].split(" ", 4)[4], each["max_tokens"]) for each in bodies()} == {
        ("red, green", 3),
        ("blue sky above", 5),
    }
    assert "other_length" not in codes(result)


def test_embeddings(cli):
    with serving(log="log") as url:
        (result,) = cli.json(f"generate --url {url} --api embeddings --prompt-tokens 12 --iterations 6")["results"]
        assert "generate no tokens" in cli.refusal(f"generate --url {url} --api embeddings --new-tokens 3")
    assert set(bodies()[-1]) == {"model", "input"}
    assert result["metrics"]["latency"]["value"] >= 0.02
    assert result["metrics"]["input_tokens"]["value"] == 12
    assert "ttft" not in result["metrics"]


@pytest.mark.slow
def test_started_servers_are_compared_and_ended(cli):
    quick, slow = (f"{SCRIPTED} {shlex.quote(json.dumps({'first': first}))} {{port}}" for first in (0.002, 0.08))
    words = f"--serve {shlex.quote(quick)} --vs {shlex.quote('serve=' + slow)} --new-tokens 2 --iterations 5"
    document = cli.json(f"generate {words}")
    assert of_metric(document, "ttft")[0]["ratio"] > 1
    assert all(each["metrics"]["peak_memory"]["value"] for each in document["results"])
    assert not cli.leftovers()


def test_a_server_that_does_not_start_is_a_failed_row(cli):
    (result,) = cli.json("generate --serve 'sh -c \"echo no model >&2; exit 7\" {port}'", status=3)["results"]
    assert "exited with 7" in result["error"]["message"]
    assert result["error"]["stderr"] == ["no model"]
    assert "needs {port}" in cli.refusal("generate --serve true")


@pytest.mark.slow
@pytest.mark.parametrize("load", ["rate", "concurrency"])
def test_a_serial_server_has_at_most_the_capacity_of_its_script(cli, load):
    with serving(serial=True, first=0.008, gap=0.002) as url:
        words = f"--url {url} --new-tokens 2 --{load} max --limit ttft.p90=100ms --time 15s"
        (result,) = cli.json(f"generate {words}")["results"]
    capacity = result["metrics"]["capacity"]
    assert 0 < capacity["value"] <= 105 and capacity.get("low", 0) <= 100


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "llama-server -m {gguf} --offline --port {{port}}",
        "transformers serve {folder} --host 127.0.0.1 --port {{port}}",
    ],
)
def test_real_servers(cli, line):
    if line.startswith("transformers"):
        pytest.importorskip("openai", reason="needs transformers[serving]")
    if not (
        program := shutil.which(line.split()[0]) or shutil.which(line.split()[0], path=Path(sys.executable).parent)
    ):
        pytest.skip("the server is not installed")
    folder = language_models.save_with_tokenizer(Path("model").absolute())
    line = line.format(gguf=language_models.write_gguf(folder, "m.gguf"), folder=folder).replace(
        line.split()[0], program, 1
    )
    line = f"env TMPDIR=/tmp {line}"  # a test's own is too long for a socket's path
    (result,) = cli.json(f"generate {folder} --serve '{line}' --prompt-tokens 8 --new-tokens 4 --iterations 1")[
        "results"
    ]
    assert result["metrics"]["ttft"]["value"] > 0
    assert not cli.leftovers()
