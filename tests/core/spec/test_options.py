"""An option that one side lacks, that is off, or that means nothing to a model."""

import shutil
from pathlib import Path

import pytest
import tiny_models
from command import of_metric

from infermeter.core.planning.plan import make_plan
from infermeter.core.processes.pool import open_pool
from infermeter.errors import UsageError

ONCE = "--iterations 1 --warmup 0"


@pytest.fixture(autouse=True)
def faults(folder):
    shutil.copy(Path(__file__).parents[2] / "faults" / "modules.py", folder)


@pytest.mark.parametrize(
    ("model", "options", "change", "also"),
    [
        ("m", {"autocast": "bfloat16"}, "runtime=onnxruntime", ["without autocast=bfloat16"]),
        ("m", {"quantize": "static-int8"}, "runtime=onnxruntime", ["with quantize=static-int8"]),
        (
            "m",
            {"model_arg": "n_layer=2", "random_weights": True},
            "model=m.onnx",
            ["without random-weights", "without model-arg=n_layer=2"],
        ),
        ("m", {"quantize": "dynamic-int8"}, "runtime=jax quantize=none", []),
        ("m", {"quantize": "none"}, "runtime=jax", []),
        ("m", {"optimization": "basic"}, "runtime=onnxruntime", []),
    ],
)
def test_a_difference_that_the_change_does_not_name_is_known(model, options, change, also):
    assert make_plan(model, options, [change]).groups[0].also_changed == ([], also)


@pytest.mark.slow
def test_the_verdict_names_both_differences_and_the_heading_neither(cli):
    shown = cli(
        f"run modules.py:mlp --quantize dynamic-int8 --vs runtime=jax {ONCE} -o out.jsonl --format table"
    ).stdout
    verdict, heading = shown.split("\n\n")[0].split("modules.py:mlp")
    assert "quantize" not in heading
    assert verdict.startswith("jax, without quantize=dynamic-int8, ")
    (comparison,) = of_metric(cli.json("compare out.jsonl --margin 5%"))
    assert comparison["sentence"].endswith("(without quantize=dynamic-int8)")


@pytest.mark.parametrize("option", [{"model_arg": "n=2"}, {"processor_arg": "a=2"}, {"attention": "eager"}])
def test_a_file_refuses_what_only_a_model_has(option):
    with pytest.raises(UsageError, match=r"does not apply to an \.onnx file"):
        make_plan("m.onnx", option, [])


def test_an_option_that_cannot_mislead_is_left_out_with_a_note(cli):
    done = cli(f"run f.py:nap --random-weights {ONCE}")
    assert "--random-weights has no effect on f.py:nap" in done.stderr
    assert "random" not in done.stdout
    assert "does not reach a factory" in cli.refusal("run f.py:nap --vs random-weights")


@pytest.mark.slow
def test_layers_fail_as_run_does_where_nothing_is_quantised(cli):
    for command in ("run", "layers"):
        (result,) = cli.json(f"{command} modules.py:conv --quantize dynamic-int8 {ONCE}", status=3)["results"]
        assert "No weight was quantised" in result["error"]["message"]


@pytest.mark.slow
def test_none_is_off(cli):
    assert cli.json(f"layers modules.py:conv --quantize none --backward {ONCE}")["results"][0]["metrics"][
        "backward_sum"
    ]
    assert cli.json(f"run f.py:nap --quantize none --autocast none --peft none {ONCE}")["results"][0]["status"] == "ok"


@pytest.mark.slow
def test_a_models_own_generate_has_the_table_of_a_call(cli, folder):
    model = tiny_models.save("gpt2", folder / "gpt2")
    words = "--random-weights --seq 4 --batch 1,2 --generate-arg num_beams=2 --generate-arg max_new_tokens=2"
    shown = cli(f"run {model} {words} --iterations 15 --warmup 1").stdout
    assert all(text in shown for text in ("+/-", "samples/s"))
    assert "Best throughput" in shown or "No batch is surely the best in throughput" in shown
    assert "TTFT" not in shown


def test_each_device_has_a_load_of_its_own_where_loading_quantises():
    def loads(**options):
        with open_pool(60) as pool:
            groups = make_plan("m", {"device": "cpu,cuda", "batch": "1,2", **options}, []).groups
            return len({pool.recipe(group.cases[0]).model()[-1].key for group in groups})

    assert (loads(), loads(quantization_config="quant_method=torchao")) == (1, 2)


@pytest.mark.slow
def test_the_quantised_share_is_one_metric_on_every_runtime(cli):
    document = cli.json(f"run modules.py:mlp --quantize dynamic-int8 --vs runtime=onnxruntime {ONCE}")
    assert [each["metrics"]["quantized_share"]["value"] for each in document["results"]] == pytest.approx(
        [0.99] * 2, abs=0.02
    )
