"""The settings for CUDA, which torch keeps without a GPU too."""

import pytest
import torch

import infermeter
from infermeter.runtimes import torch as eager


@pytest.fixture(autouse=True)
def usual_precision():
    yield
    torch.backends.fp32_precision = "none"
    eager._set_precision("highest", True)


@pytest.mark.parametrize(("asked", "used", "kernels"), [(None, "high", "tf32"), ("highest", "highest", "ieee")])
def test_precision_holds_where_a_model_has_used_the_newer_setting(asked, used, kernels):
    backends = torch.backends
    backends.fp32_precision = backends.cuda.matmul.fp32_precision = "tf32"
    with eager.precision(asked, torch.device("cuda")):
        assert torch.get_float32_matmul_precision() == used
        assert (backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision) == (kernels, kernels)
        assert backends.cudnn.allow_tf32 == (kernels == "tf32")
    assert (eager.matmul_precision(), backends.cudnn.conv.fp32_precision) == ("high", "tf32")


def test_quantising_does_not_turn_tf32_on(folder):
    options = {"quantize": "weight-int8", "iterations": 1, "warmup": 0}
    report = infermeter.run(torch.nn.Sequential(torch.nn.Linear(64, 64)), inputs=torch.randn(2, 64), **options)
    assert (report.results[0].status, eager.matmul_precision()) == ("ok", "highest")


@pytest.mark.gpu
def test_int4_runs_on_a_gpu(folder):
    pytest.importorskip("torchao")
    options = {"quantize": "weight-int4", "device": "cuda", "dtype": "bfloat16", "iterations": 1, "warmup": 0}
    report = infermeter.run(torch.nn.Sequential(torch.nn.Linear(1024, 64)), inputs=torch.randn(2, 1024), **options)
    assert report.results[0].metrics["quantized_share"].value > 0.9
