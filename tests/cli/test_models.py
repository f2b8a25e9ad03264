"""Real models, through the real command."""

import pytest
import tiny_models
import torch
from command import QUICK, codes, lasting_codes, of_metric


@pytest.mark.slow
def test_a_hub_model_is_downloaded_and_then_works_offline(cli, folder, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(folder / "hub"))
    words = "run sentence-transformers/all-MiniLM-L6-v2 --batch 1,2 --seq 8 --random-weights --iterations 2 --warmup 1"
    first = cli.json(words)["results"][0]
    assert not list((folder / "hub").rglob("*.safetensors"))
    assert first["case"].items() >= {"task": "feature-extraction", "dtype": "float32", "device": "cpu"}.items()
    metrics = first["metrics"]
    assert metrics["load"]["value"] is None
    assert metrics["weight_memory"]["value"] == pytest.approx(22.7e6 * 4, rel=0.01)
    assert metrics["weight_memory"]["value"] + metrics["rest_memory"]["value"] == metrics["peak_memory"]["value"]
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert "512" in cli.refusal(words.replace("--seq 8", "--seq 8,600"))


@pytest.mark.slow
def test_a_folder_is_loaded_once_for_a_sweep_and_options_take_effect(cli, folder):
    model = tiny_models.save("bert", folder / "bert", weights=True)
    document = cli.json(f"run {model} --batch 1,2 --seq 8 --threads 2 --vs 'dtype=bfloat16 threads=1' {QUICK}")
    base, half, larger, _ = document["results"]
    assert base["metrics"]["load"]["value"] == larger["metrics"]["load"]["value"] > 0
    assert [(r["case"]["dtype"], r["case"]["threads"]) for r in (base, half)] == [("float32", 2), ("bfloat16", 1)]
    assert half["metrics"]["weight_memory"]["value"] < 0.6 * base["metrics"]["weight_memory"]["value"]
    assert [(each["outputs"], lasting_codes(each)) for each in of_metric(document)] == [("match", set())] * 2


@pytest.mark.slow
def test_a_seq2seq_model_runs_on_other_runtimes_with_the_same_random_weights(cli, folder):
    model = tiny_models.save("t5", folder / "t5")
    words = "--seq 8 --decoder-seq 5 --random-weights --vs runtime=onnxruntime --vs runtime=jax --iterations 1"
    document = cli.json(f"run {model} {words} --warmup 1")
    assert [each["outputs"] for each in of_metric(document)] == ["match"] * 2
    assert len({result["setup"]["weights_digest"] for result in document["results"]}) == 1


UNSEEDED = """
import os, torch
def model():
    layer = torch.nn.Linear(2, 2)
    layer.bias.data.fill_(int(os.getenv("BIAS", "0")))
    return layer, torch.ones(2)
def stubborn(dtype):
    return model()
"""


@pytest.mark.slow
def test_fairness_is_checked_and_not_assumed(cli, folder):
    (folder / "u.py").write_text(UNSEEDED)
    (comparison,) = of_metric(cli.json(f"run u.py:model --vs env=BIAS=1 {QUICK}", 1))
    findings = [finding for finding in comparison["findings"] if finding["code"] in lasting_codes(comparison)]
    assert [finding["message"].split(".")[0] for finding in findings] == ["The sides got different weights"]
    (result,) = cli.json(f"run u.py:stubborn --dtype bfloat16 {QUICK}")["results"]
    assert result["case"]["dtype"] == "float32"
    assert "not_applied" in codes(result)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_cuda_without_a_gpu_is_a_row_that_says_why(cli):
    cuda, cpu = cli.json(f"run f.py:linear --device cuda,cpu {QUICK}", 3)["results"]
    assert (cuda["error"]["kind"], cpu["status"]) == ("unsupported", "ok")


@pytest.mark.gpu
def test_a_model_on_cuda_reports_device_memory_and_energy(cli, folder):
    model = tiny_models.save("bert", folder / "bert")
    (result,) = cli.json(f"run {model} --random-weights --device cuda --energy {QUICK}")["results"]
    sizes = [
        result["metrics"][f"{name}_memory"]["value"]
        for name in ("weight", "peak_device", "reserved_device", "whole_device")
    ]
    assert sizes == sorted(sizes)
    assert result["metrics"]["gpu_energy"]["value"] > 0
