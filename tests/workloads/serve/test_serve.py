"""Servers. Times are held only to what a script guarantees: nothing can arrive before it is sent."""

import contextlib
import http.client
import json
import shutil
import socket
import subprocess
from pathlib import Path

import language_models
import pytest
from command import QUICK, codes, of_metric, wait_until
from scripted_server import serving

LOAD = "--prompt-tokens 20 --new-tokens 9 --iterations 8"
needs_llama = pytest.mark.skipif(not shutil.which("llama-server"), reason="llama-server is not on the PATH")


def values(result):
    return {name: metric["value"] for name, metric in result["metrics"].items()}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return language_models.save_with_tokenizer(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def gguf(model):
    return language_models.write_gguf(model, Path(model, "model.gguf"))


@pytest.mark.parametrize("api", ["completions", "chat"])
def test_times_counts_and_fresh_prompts(cli, api):
    with serving(log="log") as url:
        (result,) = cli.json(f"generate --url {url} --api {api} {LOAD} --concurrency 4 --goodput ttft=1h")["results"]
    found, bodies = values(result), [json.loads(line) for line in Path("log").read_text().splitlines()]
    assert found["ttft"] >= 0.02, "a chunk that only names the role is no token"
    assert found["latency"] >= 0.02 + 8 * 0.002
    assert (found["requests"], found["failed_requests"], found["input_tokens"], found["output_tokens"]) == (8, 0, 20, 9)
    assert found["output_throughput"] == pytest.approx(9 * found["throughput"])
    assert found["goodput"] == found["throughput"]
    assert result["metrics"]["token_gap"]["count"] == 8 * 8
    assert found["peak_memory"] is None, "the client's memory is not the server's"
    assert {body["model"] for body in bodies} == {"scripted"}
    assert len({json.dumps(body) for body in bodies}) == len(bodies)


@pytest.mark.slow
def test_tokens_are_counted_by_usage_or_tokenizer_and_never_by_chunks(cli, model):
    with serving(bundle=4) as told, serving(bundle=4, usage=False) as silent:
        sides = f"--vs 'url={silent} tokenizer={model}' --vs url={silent}"
        by_usage, by_tokenizer, unknown = cli.json(f"generate m --url {told} {LOAD} {sides}")["results"]
    for result in (by_usage, by_tokenizer):
        assert values(result)["output_tokens"] == 9
        assert "bundled_tokens" in codes(result)
        chunks = [each for block in result["samples"] if block["phase"] == "timed" for each in block["parts"]["chunks"]]
        assert result["metrics"]["decode_step"]["max"] == pytest.approx(max(c[-1] - c[0] for c in chunks) / 8)
    assert values(unknown)["decode_step"] is None and values(unknown)["output_throughput"] is None
    assert values(unknown)["ttft"] >= 0.02 and "tokens_uncounted" in codes(unknown)


def test_errors_and_cut_streams_are_counted(cli):
    with serving(fates=["ok", "error", "cut", "event", "plain", "hang"]) as url:
        words = f"generate m --url {url} --new-tokens 4 --concurrency 6 --iterations 6 --warmup 0 --timeout 4s"
        (result,) = cli.json(f"{words} --goodput ttft=1ms")["results"]
    found = values(result)
    assert (found["requests"], found["failed_requests"], found["cut_streams"], found["goodput"]) == (6, 3, 2, 0)
    assert result["metrics"]["latency"]["count"] == 1
    faults = " ".join(result["samples"][-1]["faults"])
    assert all(text in faults for text in ("HTTP 500: scripted failure", "engine died", "not a stream", "nothing came"))


@pytest.mark.slow
@pytest.mark.parametrize("limit", ["", "--concurrency 1"])
def test_a_request_is_timed_from_when_it_was_due(cli, limit):
    with serving(serial=True, first=0.04) as url:
        (result,) = cli.json(f"generate m --url {url} --new-tokens 1 --rate 500 --iterations 20 {limit}")["results"]
    assert result["metrics"]["ttft"]["max"] > 20 * 0.04 - result["samples"][-1]["parts"]["due"][-1][0] - 1e-3
    assert "overloaded" in codes(result)


def test_two_servers_get_verdicts(cli):
    with serving(first=0.005, gap=0.001) as quick, serving(first=0.1, gap=0.02) as slow:
        words = f"generate m --url {quick} --vs url={slow} --new-tokens 3 --iterations 10 --warmup 0"
        document = cli.json(words)
    for metric in ("latency", "ttft", "decode_step"):
        (comparison,) = of_metric(document, metric)
        assert comparison["ratio"] > 2 and comparison["outputs"] == "unchecked"


def test_a_strict_server_is_asked_without_extra_fields(cli):
    with serving(strict=True, most=3) as url:
        (result,) = cli.json(f"generate m --url {url} {LOAD}")["results"]
    assert values(result)["output_tokens"] == 3 and "other_length" in codes(result)


def test_the_key_comes_from_the_environment_and_is_never_stored(cli, monkeypatch):
    monkeypatch.setenv("RIGHT", "plum-pudding")
    monkeypatch.setenv("OPENAI_API_KEY", "apple-crumble")
    with serving(key="plum-pudding") as url:
        done = cli(f"generate m --url {url} {LOAD} --vs key-from=RIGHT -o kept.jsonl", status=3)
    refused, accepted = cli.json("show kept.jsonl")["results"]
    assert "HTTP 401" in refused["error"]["message"] and accepted["status"] == "ok"
    assert not any(key in done.stdout + done.stderr + Path("kept.jsonl").read_text() for key in ("pudding", "crumble"))


def test_a_server_that_is_not_there_is_a_failed_row(cli):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        document = cli.json(f"generate m --url http://127.0.0.1:{unserved.getsockname()[1]}", status=3)
    assert "Connection refused. Check that the server" in document["results"][0]["error"]["message"]


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ("generate", "Give a MODEL, or --url"),
        ("generate m --url localhost:80", "such as http://"),
        ("generate m --url http://me:secret@127.0.0.1", "no login"),
        ("generate m --url http://127.0.0.1:1 --batch 2", "Use --concurrency"),
        ("generate m --url http://127.0.0.1:1 --threads 2", "does not apply"),
        ("generate m --url http://127.0.0.1:1 --goodput speed=1s", "cannot limit speed"),
        ("generate m --url http://127.0.0.1:1 --key-from UNSET_NAME", "not set"),
        ("generate m --concurrency 2", "is for a server"),
        ("generate missing.gguf", "cannot be read"),
        ("run missing.gguf", "Use infermeter generate"),
    ],
)
def test_bad_usage(cli, words, told):
    message = cli.refusal(words)
    assert told in message and "secret" not in message


@needs_llama
def test_a_gguf_file_gets_a_server_that_is_stopped_again(cli, gguf):
    (result,) = cli.json(f"generate {gguf} {LOAD} --concurrency 4")["results"]
    found = values(result)
    assert (result["case"]["runtime"], found["output_tokens"], found["failed_requests"]) == ("llama-server", 9, 0)
    assert abs(found["input_tokens"] - 20) <= 1
    assert found["load"] > 0 and found["peak_memory"] > found["weight_memory"]
    assert not cli.leftovers()


@needs_llama
def test_a_damaged_gguf_file_is_told_in_the_servers_words(cli, gguf):
    Path("cut.gguf").write_bytes(Path(gguf).read_bytes()[:2000])
    (result,) = cli.json("generate cut.gguf", status=3)["results"]
    assert "llama-server ended" in result["error"]["message"]


@needs_llama
def test_chat_at_a_rate_on_a_real_server(cli, gguf):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]

    def ready():
        with contextlib.suppress(OSError), contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
            client.request("GET", "/health")
            return client.getresponse().status == 200

    command = ["llama-server", "-m", gguf, "--host", "127.0.0.1", "--port", str(port), "--offline", "-t", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(ready)
            words = f"generate --url http://127.0.0.1:{port} --api chat --rate 50 --new-tokens 9 --iterations 8"
            (result,) = cli.json(words)["results"]
        finally:
            server.kill()
    assert (values(result)["output_tokens"], values(result)["requests"]) == (9, 8)
    assert result["setup"]["served_model"].endswith("model.gguf")


def test_tokens_without_text_take_their_time(cli):
    with serving(silent=3, gap=0.01) as url:
        (result,) = cli.json(f"generate m --url {url} {LOAD}")["results"]
    assert values(result)["latency"] >= 0.02 + 8 * 0.01
    assert "bundled_tokens" not in codes(result)


@pytest.mark.slow
def test_the_prompts_of_a_file_get_the_length_that_is_asked_for(cli, folder):
    (folder / "p.txt").write_text("one two three\n")
    with serving() as url:
        results = cli.json(f"generate m --url {url} --prompts p.txt --prompt-tokens 16,64 {QUICK}")["results"]
    assert [values(each)["input_tokens"] for each in results] == pytest.approx([16, 64], abs=1)
