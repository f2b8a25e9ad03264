"""Servers that refuse a field, ask for a pause, or think before they write."""

import json
from pathlib import Path

import pytest
from command import codes, of_metric
from scripted_server import serving

from infermeter.core.spec.case import Case
from infermeter.workloads.serve.worker import llama
from infermeter.workloads.serve.worker.requests import Requests

FEW = "--new-tokens 3 --iterations 2 --warmup 0"
REASONING = {
    "min_tokens": "Unrecognized request arguments supplied: ignore_eos, min_tokens",
    "ignore_eos": "Unrecognized request argument supplied: ignore_eos",
    "max_tokens": "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
    "temperature": "'temperature' does not support 0 with this model.",
}


def last_request():
    return json.loads(Path("log").read_text().splitlines()[-1])


@pytest.mark.parametrize(
    ("script", "changes"),
    [
        ({"chokes_on": "ignore_eos"}, ["ignore_eos"]),
        ({"refuses": {"max_tokens": "send max_completion_tokens in place of max_tokens"}}, ["max_tokens"]),
        ({"refuses": {"stream_options": "Bad request"}}, ["stream_options"]),
        ({"refuses": REASONING, "chat_only": True}, ["api", "ignore_eos", "max_tokens", "min_tokens", "temperature"]),
    ],
)
def test_only_what_a_server_refuses_is_changed(cli, script, changes):
    with serving(log="log", **script) as url:
        (result,) = cli.json(f"generate --url {url} {FEW}")["results"]
    assert result["setup"]["request_changes"] == changes and "request_adapted" in codes(result)
    assert (result["case"]["model"], result["metrics"]["output_tokens"]["value"]) == ("scripted", 3)
    usual = {"ignore_eos", "min_tokens", "stream_options", "temperature", "max_tokens"}
    assert usual & last_request().keys() == usual - {*changes}


def test_the_query_and_the_login_of_an_address_reach_the_server():
    requests = Requests(Case("m"), "http://me:a%40b@127.0.0.1:1/v1/chat/completions?api-version=2", "for another", [])
    head = requests.completion().decode().split("\r\n")
    assert head[:2] == ["POST /v1/chat/completions?api-version=2 HTTP/1.1", "Host: 127.0.0.1:1"]
    assert [line for line in head if line.startswith("Authorization")] == ["Authorization: Basic bWU6YUBi"]
    assert requests.listing().startswith(b"GET /v1/models?api-version=2 ")


def test_a_field_that_the_user_chose_is_never_dropped(cli):
    with serving(refuses=REASONING) as url:
        (result,) = cli.json(f"generate m --url {url} --temperature 0.5 {FEW}", 3)["results"]
    assert "'temperature' does not support" in result["error"]["message"]
    assert "--request-arg" in result["error"]["message"]


def test_a_server_that_ends_early_is_not_called_faster(cli):
    with serving(gap=0.005) as full, serving(gap=0.005, strict=True, most=3) as early:
        words = f"generate m --url {full} --vs url={early} --new-tokens 12 --iterations 5 --warmup 0"
        (whole,) = of_metric(cli.json(words))
    assert whole["verdict"] == "inconclusive" and "other_length" in codes(whole)


@pytest.mark.slow
def test_request_arg_adds_changes_and_removes(cli):
    fields = ("priority=2", "max_tokens=2", "ignore_eos=null", "chat_template_kwargs.enable_thinking=false")
    with serving(log="log") as url:
        given = " ".join(f"--request-arg {each}" for each in fields)
        (result,) = cli.json(f"generate m --url {url} {given} --iterations 2 --warmup 0")["results"]
        assert "cannot change stream" in cli.refusal(f"generate m --url {url} --request-arg stream=false")
        assert "--concurrency" in cli.refusal(f"generate m --url {url} --request-arg n=2")
    sent = last_request()
    assert (sent["priority"], sent["max_tokens"], sent["min_tokens"], result["case"]["new_tokens"]) == (2, 2, 2, 2)
    assert sent["chat_template_kwargs"] == {"enable_thinking": False} and "ignore_eos" not in sent


@pytest.mark.slow
def test_the_pause_that_a_busy_server_asks_for_is_kept_and_counts_against_it(cli):
    with serving(fates=["ok", "busy"], retry_after="0.2") as url:
        (result,) = cli.json(f"generate m --url {url} --new-tokens 3 --iterations 4 --warmup 0")["results"]
    assert result["metrics"]["failed_requests"]["value"] >= 1
    assert result["metrics"]["throughput"]["value"] < 10
    with serving(fates=["busy"], retry_after="3600") as url:
        (result,) = cli.json(f"generate m --url {url} {FEW}", 3)["results"]
    assert "a wait of 3600 s" in result["error"]["message"]


@pytest.mark.parametrize("usage", [True, False])
def test_a_thinking_models_first_token_is_found_or_doubted(cli, usage):
    with serving(first=0.05, gap=0.025, thinks=5, opener=True, usage=usage) as url:
        (result,) = cli.json(f"generate m --url {url} --api chat --new-tokens 8 --iterations 2 --warmup 0")["results"]
    assert result["metrics"]["ttft"]["min"] >= 0.05, "the opener is no token"
    chunks = [each for block in result["samples"] if block["phase"] == "timed" for each in block["parts"]["chunks"]]
    assert {len(each) for each in chunks} == {8 if usage else 3}
    assert ("unseen_tokens" in codes(result)) != usage


@pytest.mark.parametrize(
    ("listed", "device", "name"),
    [
        ("MTL0: M2", "mps", "MTL0"),
        ("Metal: Apple M1", "mps", "Metal"),
        ("CUDA0: \nCUDA1: ", "cuda:1", "CUDA1"),
    ],
)
def test_a_gguf_file_goes_to_the_device_by_llama_cpps_name_for_it(tmp_path, monkeypatch, listed, device, name):
    program = tmp_path / "lister"
    program.write_text(f"#!/bin/sh\necho 'Available devices:\n  {listed}'\n")
    program.chmod(0o755)
    monkeypatch.setattr(llama, "_PROGRAM", str(program))
    assert llama._device_arguments(llama.Case("m.gguf", device=device))[:2] == ["--device", name]
