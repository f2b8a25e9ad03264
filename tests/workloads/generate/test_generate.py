import csv
import io
import json
from pathlib import Path

import language_models
import pytest
import tiny_models
import transformers
from command import codes, of_metric

import infermeter

ONCE = "--iterations 1 --warmup 0"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return language_models.save_with_tokenizer(tmp_path_factory.mktemp("llama"))


def test_the_parts_add_up_and_the_rates_keep_prompt_and_output_apart(cli, model):
    cli(f"generate {model} --batch 2 --prompt-tokens 12 --new-tokens 8 --iterations 3 --watts 10 -o kept.jsonl")
    (result,) = cli.json("show kept.jsonl")["results"]
    metrics = result["metrics"]
    mean, value = ({name: each.get(key) for name, each in metrics.items()} for key in ("mean", "value"))
    assert mean["latency"] == pytest.approx(mean["prefill"] + 7 * mean["decode_step"] + 8 * mean["sampling"])
    assert mean["latency"] == pytest.approx(mean["ttft"] + mean["decode"])
    assert value["prefill_throughput"] == pytest.approx(2 * 12 / value["prefill"])
    assert value["decode_throughput"] == pytest.approx(2 * 7 / value["decode"])
    assert value["token_energy"] == pytest.approx(10 * mean["latency"] / 16)
    assert [metrics[name]["count"] for name in ("decode_step", "decode_step_first_half", "first_decode_step")] == [
        21,
        12,
        3,
    ]
    assert len(metrics["decode_step"]["by_position"]) == 7
    assert value["cache_memory"] == 2 * 2 * 2 * (12 + 7) * 32 * 4
    assert value["tokenize"] > 0

    header, row = csv.reader(io.StringIO(cli("show kept.jsonl --format ort-e2e").stdout))
    assert header == [
        "Batch Size", "Prompt Length", "Prompt Processing Latency (ms)", "Prompt Processing Throughput (tps)",
        "Sampling Latency (ms)", "Sampling Throughput (tps)", "First Token Generated Latency (ms)",
        "First Token Generated Throughput (tps)", "Average Latency of First 4 Tokens Generated (ms)",
        "Average Throughput of First 4 Tokens Generated (tps)", "Average Latency of First 8 Tokens Generated (ms)",
        "Average Throughput of First 8 Tokens Generated (tps)", "Wall-Clock Latency (s)", "Wall-Clock Throughput (tps)",
    ]  # fmt: skip
    expected = [2, 12, mean["prefill"] * 1e3, 24 / mean["prefill"]]
    for name in ("sampling", "first_decode_step", "decode_step_first_half", "decode_step"):
        expected += [mean[name] * 1e3, 2 / mean[name]]
    assert list(map(float, row)) == pytest.approx([*expected, mean["latency"], 2 * (12 + 8) / mean["latency"]])
    assert "decode tok/s" in cli("show kept.jsonl").stdout


@pytest.mark.slow
def test_every_runtime_generates_the_same_tokens(cli, model):
    changes = ["kv-cache=static", "runtime=onnxruntime", "runtime=jax", "runtime=torch-compile compile-backend=eager"]
    sides = " ".join(f"--vs '{change}'" for change in [*changes, "runtime=openvino"])
    document = cli.json(f"generate {model} --batch 2 --prompt-tokens 6 --new-tokens 10 --top-k 4 {ONCE} {sides}", 3)
    for metric in ("latency", "prefill", "decode_step"):
        assert [each["change"] for each in of_metric(document, metric)] == changes
    for comparison in of_metric(document):
        assert comparison["outputs"] == "match" and "all 20 greedy tokens" in comparison["output_check"]["message"]
    *working, refused = document["results"]
    assert len({each["metrics"]["cache_memory"]["value"] for each in working}) == 1
    assert refused["error"]["kind"] == "unsupported"


@pytest.mark.slow
def test_genai_folders_and_existing_exports(cli, model):
    exact, small = (language_models.build_genai(model, Path(name).absolute(), name) for name in ("fp32", "int4"))
    sides = f"--vs model={small} --vs model={exact}/model.onnx --vs kv-cache=dynamic --vs top-p=0.5"
    results = cli.json(f"generate {exact} --batch 2 --prompt-tokens 6 --new-tokens 5 {ONCE} {sides}")["results"]
    assert [each["case"]["kv_cache"] for each in results] == ["static", "static", "static", "dynamic", "static"]
    assert [each["metrics"]["decode_step"]["count"] for each in results] == [4] * 5
    assert results[1]["case"]["quantize"] == "int4"
    assert results[1]["metrics"]["weight_memory"]["value"] < results[0]["metrics"]["weight_memory"]["value"] / 2
    assert "Use infermeter generate" in cli.refusal(f"run {exact}")


@pytest.mark.slow
def test_a_factory_can_make_the_model(cli, model):
    Path("g.py").write_text(
        f"from transformers import LlamaForCausalLM\nlm = lambda: LlamaForCausalLM.from_pretrained({model!r})"
    )
    (result,) = cli.json(f"generate g.py:lm --batch 2 --new-tokens 3 --dtype bfloat16 {ONCE}")["results"]
    assert (result["case"]["batch"], result["case"]["dtype"]) == (2, "bfloat16")


def test_other_tokens_fail_the_command(folder, model):
    right, wrong = (transformers.AutoModelForCausalLM.from_pretrained(model) for _ in range(2))
    wrong.model.norm.weight.data *= -1
    report = infermeter.generate(right, vs=wrong, new_tokens=3, iterations=1, warmup=0)
    check = report.comparisons[0].output_check
    assert report.exit_status == 1 and check.parted_at == 0 and check.logit_margin > 0.1


@pytest.mark.slow
def test_a_model_that_cannot_fit_is_told_before_it_is_made(cli):
    sizes = {"hidden_size": 16384, "intermediate_size": 2**20, "num_hidden_layers": 100, "num_attention_heads": 128}
    transformers.LlamaConfig(architectures=["LlamaForCausalLM"], **sizes).save_pretrained("huge")
    (result,) = cli.json("generate huge --random-weights", status=3)["results"]
    assert (result["error"]["kind"], result["error"]["phase"]) == ("out_of_memory", "check")
    assert "GB for its float32 weights" in result["error"]["message"]


def test_live_models_and_prompt_files(folder, model):
    live = transformers.AutoModelForCausalLM.from_pretrained(model)
    Path("prompts.json").write_text(json.dumps(["the sun and the moon", "red road"]))
    report = infermeter.generate(live, batch=[1, 2], prompts="prompts.json", new_tokens=1, iterations=1, warmup=0)
    alone, both = report.to_dict()["results"]
    assert alone["case"]["prompt_tokens"] > both["case"]["prompt_tokens"] == 2
    assert "prompts_resized" in codes(both) - codes(alone)
    assert both["metrics"]["decode_step"]["value"] is None and both["metrics"]["ttft"]["value"] > 0


@pytest.mark.parametrize("name", ["t5", "whisper"])
def test_models_with_an_encoder(folder, name):
    live = getattr(transformers, (config := tiny_models.TINY[name]()).architectures[0])(config)
    report = infermeter.generate(live, batch=2, new_tokens=4, iterations=1, warmup=0, vs="kv-cache=static")
    assert report.comparisons[0].outputs == "match"
    assert (report.results[0].metrics["prefill_throughput"].value is None) == (name == "whisper")


@pytest.mark.parametrize(
    ("name", "options", "told"),
    [
        ("bert", {}, "does not generate"),
        ("gpt2", {"prompt_tokens": 100, "new_tokens": 29}, "over the 128 positions"),
        ("whisper", {"prompt_tokens": 5}, "is not text"),
        ("whisper", {"new_tokens": 33}, "Give 32 or less"),
        ("gpt2", {"prompts": "f.py"}, "needs a tokenizer"),
        ("gpt2", {"prompts": "missing.txt"}, "cannot be read"),
    ],
)
def test_bad_cases_are_refused_before_any_measuring(folder, name, options, told):
    from infermeter.core.spec.case import Case
    from infermeter.workloads.generate import worker as generate

    with pytest.raises(infermeter.UsageError, match=told):
        generate.check(
            "hub", Case(tiny_models.save(name, folder / name), "generate", random_weights=True, **options), 10**12
        )


def test_ort_e2e_refuses_what_it_cannot_hold_before_any_measuring(cli):
    assert "one length" in cli.refusal("generate m --new-tokens 4,8 --format ort-e2e")
    assert "there is none here" in cli.refusal("run f.py:sleeper --format ort-e2e")
