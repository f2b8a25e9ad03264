"""The settings for CUDA, which torch keeps without a GPU too."""

import pytest
import tiny_models
import torch

import infermeter
from infermeter.core.spec.case import Case
from infermeter.runtimes.torch import quantization, settings
from infermeter.sources import hub


@pytest.fixture(autouse=True)
def usual_precision():
    yield
    torch.backends.fp32_precision = "none"
    settings._set_precision("highest", True)


@pytest.mark.parametrize(("asked", "used", "kernels"), [(None, "high", "tf32"), ("highest", "highest", "ieee")])
def test_precision_holds_where_a_model_has_used_the_newer_setting(asked, used, kernels):
    backends = torch.backends
    backends.fp32_precision = backends.cuda.matmul.fp32_precision = "tf32"
    with settings.precision(asked, torch.device("cuda")):
        assert torch.get_float32_matmul_precision() == used
        assert (backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision) == (kernels, kernels)
        assert backends.cudnn.allow_tf32 == (kernels == "tf32")
    assert (settings.matmul_precision(), backends.cudnn.conv.fp32_precision) == ("high", "tf32")


def test_quantising_does_not_turn_tf32_on(folder):
    options = {"quantize": "weight-int8", "iterations": 1, "warmup": 0}
    report = infermeter.run(torch.nn.Sequential(torch.nn.Linear(64, 64)), inputs=torch.randn(2, 64), **options)
    assert (report.results[0].status, settings.matmul_precision()) == ("ok", "highest")


@pytest.fixture
def inductor_settings():
    """A function that returns Inductor's settings. Those that torchao recommends are off at first."""
    from torch._inductor import config

    with config.patch(coordinate_descent_tuning=False, force_fuse_int_mm_with_mul=False):
        yield config.get_config_copy


@pytest.mark.parametrize("scheme", ["dynamic-int8", "weight-int8"])
def test_quantising_leaves_the_compilers_settings_alone(inductor_settings, scheme):
    before = inductor_settings()
    layer = torch.nn.Linear(64, 64)
    quantization.quantize(Case("m", quantize=scheme), torch.nn.Sequential(layer))
    assert type(layer.weight) is not torch.nn.Parameter
    assert inductor_settings() == before


def test_quantising_at_loading_leaves_the_compilers_settings_alone(inductor_settings, tmp_path):
    before = inductor_settings()
    config = {"quant_method": "torchao", "quant_type": "Int8WeightOnlyConfig"}
    model = hub.load(Case(tiny_models.save("llama", tmp_path, weights=True), quantization_config=config)).model
    assert type(model.model.layers[0].mlp.up_proj.weight) is not torch.nn.Parameter
    assert inductor_settings() == before


def test_torchao_takes_the_arguments_for_int4_on_a_gpu():
    name, arguments = quantization.torchao_config("weight-int4")
    config = getattr(pytest.importorskip("torchao.quantization"), name)(**arguments)
    assert (config.group_size, config.set_inductor_config) == (32, False)


@pytest.mark.gpu
def test_int4_runs_on_a_gpu(folder):
    pytest.importorskip("torchao")
    options = {"quantize": "weight-int4", "device": "cuda", "dtype": "bfloat16", "iterations": 1, "warmup": 0}
    report = infermeter.run(torch.nn.Sequential(torch.nn.Linear(1024, 64)), inputs=torch.randn(2, 1024), **options)
    assert report.results[0].metrics["quantized_share"].value > 0.9
