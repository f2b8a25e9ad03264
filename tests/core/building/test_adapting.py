"""Options that change a model, each shown to have taken effect."""

import os

import pytest
import tiny_models
import torch
from command import codes, of_metric

import infermeter

FAST = {"iterations": 1, "warmup": 0}
ONCE = "--iterations 1 --warmup 0"


def measured(model, inputs, **options):
    (result,) = infermeter.run(model, inputs=inputs, **FAST, **options).results
    return result


@pytest.fixture
def net(folder):
    return torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Dropout(0.5)), torch.randn(4, 64)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return tiny_models.save("llama", tmp_path_factory.mktemp("llama"), weights=True)


def test_autocast_is_on_for_the_cpu_and_says_so_where_it_does_nothing(net):
    assert measured(*net, autocast="bfloat16").setup["autocast_operators"] > 0
    idle = measured(torch.nn.ReLU(), net[1], autocast="bfloat16")
    assert "not_applied" in {finding.code for finding in idle.findings}
    assert "needs a torch.nn.Module" in measured(torch.relu, net[1], autocast="bfloat16").error.message


def test_train_mode_lets_dropout_run(net):
    modes = set()
    net[0][1].register_forward_pre_hook(lambda module, args: modes.add(module.training))
    for wanted in (False, True):
        modes.clear()
        measured(*net, train_mode=wanted)
        assert modes == {wanted}


@pytest.mark.parametrize("scheme", ["weight-int8", "dynamic-int8"])
def test_quantisation_tells_its_share_its_error_and_its_real_size(net, scheme):
    metrics = measured(*net, quantize=scheme).metrics
    assert metrics["quantized_share"].value == pytest.approx(64 / 65)
    assert 0 < metrics["quantization_error"].value < 0.2
    assert metrics["weight_memory"].value < 64 * 64 * 2
    assert type(net[0][0].weight) is torch.nn.Parameter


@pytest.mark.parametrize("runtime", ["torch", "torch-compile"])
def test_int4_is_refused_where_torch_would_not_pack_it(net, runtime):
    error = measured(*net, quantize="weight-int4", runtime=runtime).error
    assert error.kind == "unsupported"
    assert "--runtime onnxruntime" in error.message


def test_a_model_that_is_hardly_quantised_says_so(folder):
    model = torch.nn.Sequential(torch.nn.Embedding(999, 32), torch.nn.Linear(32, 32))
    assert "partly_quantized" in {
        each.code for each in measured(model, torch.arange(4), quantize="weight-int8").findings
    }
    assert "No weight was quantised" in measured(model[0], torch.arange(4), quantize="weight-int8").error.message


def test_compile_targets_and_options(folder):
    model, x = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.Linear(5, 6)), torch.ones(1, 4)
    for target, graphs in (("blocks", 2), ("forward", 1)):
        torch._dynamo.reset()
        options = {"runtime": "torch-compile", "compile_backend": "eager", "compile_option": {"fullgraph": True}}
        assert measured(model, x, compile_target=target, **options).setup["graphs"] == graphs


def test_a_training_step_is_its_three_parts(net):
    before = net[0][0].weight.clone()
    (result,) = infermeter.run(
        net[0], inputs=net[1], train=True, optimizer="sgd", batch=4, iterations=5, warmup=1
    ).results
    parts = [result.metrics[name] for name in ("forward_pass", "backward_pass", "optimizer_step")]
    assert sum(each.mean for each in parts) == pytest.approx(result.metrics["latency"].mean)
    assert result.metrics["backward_pass_throughput"].value == pytest.approx(4 / parts[1].value)
    assert (result.case["direction"], result.setup["loss"]) == ("both", "the mean square of the outputs")
    assert torch.equal(before, net[0][0].weight)


@pytest.mark.slow
def test_the_options_of_a_transformers_model(cli, llama):
    changes = [
        "attention=eager",
        "peft=lora peft-option=r=2",
        "model-arg=num_hidden_layers=1 random-weights",
        "call-arg=logits_to_keep=1",
        "generate-arg=num_beams=2 generate-arg=max_new_tokens=3",
        "quantization-config=quant_method=torchao quantization-config=quant_type=Int8WeightOnlyConfig",
        "device-map=auto inter-op-threads=3",
        "train",
    ]
    words = " ".join(f"--vs '{change}'" for change in changes)
    document = cli.json(f"run {llama} --seq 8 {ONCE} --allow-different-outputs {words}")
    base, eager, lora, shallow, _, beams, quantised, placed, trained = document["results"]
    outputs = [each["outputs"] for each in of_metric(document)]
    weights = [each["metrics"]["weight_memory"]["value"] for each in (quantised, shallow, base, lora)]
    assert (eager["case"]["attention"], outputs[0]) == ("eager", "match")
    assert max(weights[:2]) < weights[2] == weights[3] - 4 * lora["setup"]["adapter_parameters"]
    assert beams["case"]["new_tokens"] == 3
    assert 0 < quantised["metrics"]["quantized_share"]["value"] < 1
    assert (placed["setup"]["placed"], placed["case"]["inter_op_threads"]) == ({"": "cpu"}, 3)
    assert trained["setup"]["loss"] == "the model's own"
    assert "Did you mean num_hidden_layers" in cli.refusal(f"run {llama} --model-arg num_hiden_layers=1")


def test_cores_are_bound_and_read_back(cli):
    core = max(os.sched_getaffinity(0))
    case = cli.json(f"run f.py:linear --cpus {core} {ONCE}")["results"][0]["case"]
    assert (case["cpus"], case["threads"]) == (str(core), 1)
    assert "cannot be used" in cli.refusal("run f.py:nap --cpus 9000")
    assert "no NUMA node 99" in cli.refusal("run f.py:nap --numa-node 99")


def test_another_torch_device_that_is_absent_is_told(net):
    assert "has no xpu device" in measured(*net, device="xpu").error.message


@pytest.mark.slow
def test_a_pipeline_has_a_latency_for_each_step(cli, folder):
    import diffusers

    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"], "block_out_channels": [8]}
    unet = diffusers.UNet2DModel(8, layers_per_block=1, norm_num_groups=4, **blocks)
    diffusers.DDIMPipeline(unet, diffusers.DDIMScheduler()).save_pretrained("pipe")
    document = cli.json(f"run pipe --batch 2 --call-arg num_inference_steps=4 {ONCE} --vs random-weights")
    for result in document["results"]:
        assert result["metrics"]["step"]["count"] == 3
        assert 3 * result["metrics"]["step"]["mean"] < result["metrics"]["latency"]["value"]
        assert "non_finite" not in codes(result)


@pytest.mark.slow
def test_an_image_and_text_model_gets_its_inputs_from_its_processor(cli, folder):
    tiny_models.save_llava(folder / "llava")
    (called,) = cli.json(f"run llava --random-weights --seq 5 {ONCE}")["results"]
    assert (called["case"]["task"], called["case"]["seq"]) == ("image-text-to-text", 4 + 5)
    (generated,) = cli.json(f"generate llava --random-weights --prompt-tokens 5 --new-tokens 3 {ONCE}")["results"]
    assert (generated["case"]["prompt_tokens"], generated["metrics"]["decode_step"]["count"]) == (9, 2)


@pytest.mark.gpu
def test_on_a_gpu_autocast_quantisation_and_training_run(net):
    assert measured(*net, device="cuda", autocast="float16").setup["autocast_operators"] > 0
    assert measured(*net, device="cuda", train=True).metrics["backward_pass"].value > 0
    pytest.importorskip("torchao")
    assert measured(*net, device="cuda", quantize="weight-int8").metrics["quantized_share"].value > 0.9


def test_training_goes_through_the_modules_own_train(folder):
    class Frozen(torch.nn.Sequential):
        def train(self, mode=True):
            super().train(mode)
            self[1].eval()
            return self

    # In training mode, a batch norm refuses a single sample.
    model = Frozen(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4)).eval()
    assert measured(model, torch.randn(1, 4), train=True).status == "ok"


@pytest.mark.parametrize(
    ("words", "told", "status"),
    [
        ("--model-arg dtype=bfloat16", "Use --dtype", 2),
        ("--train --quantize weight-int8", "needs --peft", 2),
        ("--generate-arg max_time=1", "before its", 3),
        ("--peft prompt_tuning", "task_type", 3),
        ("--runtime torch-compile --compile-backend eager --compile-option foo=1", "takes no option foo", 2),
    ],
)
@pytest.mark.slow
def test_what_would_not_be_as_recorded_is_refused(cli, llama, words, told, status):
    done = cli(f"run {llama} {words} {ONCE}", status)
    assert told in " ".join((done.stdout + done.stderr).split())
