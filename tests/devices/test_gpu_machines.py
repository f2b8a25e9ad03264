"""What goes wrong only beside a GPU, or on another kind of machine. That hardware is faked."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import tiny_models
import torch

from infermeter.core.processes import environments
from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.devices.cpu import host
from infermeter.devices.cuda import visibility
from infermeter.devices.torch_devices import place_in_use
from infermeter.errors import Unsupported
from infermeter.runtimes.runner import Runner
from infermeter.runtimes.torch import running as eager
from infermeter.sources.hub import memory_estimate as room
from infermeter.sources.program import Program
from infermeter.workloads.op.worker.inputs import FreshCalls
from infermeter.workloads.op.worker.sampler import OperatorSampler


def fake_cuda(monkeypatch, **functions):
    for name, function in functions.items():
        monkeypatch.setattr(torch.cuda, name, function)


@pytest.mark.parametrize(("peak", "device"), [(0, "cpu"), (512, "cpu"), (4096, "cuda:0")])
def test_a_gpu_that_an_import_opened_is_not_where_a_callable_runs(monkeypatch, peak, device):
    fake_cuda(monkeypatch, is_initialized=lambda: True, device_count=lambda: 1, current_device=lambda: 0)
    fake_cuda(monkeypatch, memory_allocated=lambda index: 0, max_memory_allocated=lambda index: peak)
    assert str(place_in_use()) == device
    module = Program(torch.nn.Linear(2, 2), (torch.ones(2),))
    assert eager.start(Case("m"), module).setup.facts["device"] == "cpu"


@pytest.mark.parametrize(
    ("case", "visible"), [(Case("acme/model"), ""), (Case("acme/model", device="cuda"), None), (Case("f.py:nap"), None)]
)
def test_a_model_that_we_load_for_the_cpu_sees_no_gpu(folder, monkeypatch, case, visible):
    monkeypatch.setattr(visibility, "_DRIVER_NODE", folder)
    environment, _ = environments.Environments(folder, folder).locate(case)
    assert dict(environment.variables).get("CUDA_VISIBLE_DEVICES") == visible


PRELOADING = """
import sys
from infermeter.sources import hub
from infermeter.core.spec.case import Case
hub.preload(case := Case(sys.argv[1], device="cuda"))
model = hub.load(case).model
assert not any(name.startswith("torchao") for name in sys.modules)
from transformers.quantizers.quantizer_torchao import flatten_tensor_state_dict
assert flatten_tensor_state_dict(model.state_dict())[0].keys() == model.state_dict().keys()
"""


@pytest.mark.slow
def test_loading_for_a_gpu_leaves_torchao_alone_until_it_is_needed(tmp_path):
    pytest.importorskip("torchao")
    subprocess.run([sys.executable, "-c", PRELOADING, tiny_models.save("bert", tmp_path, weights=True)], check=True)


def test_loading_includes_the_move_to_the_device():
    module = Program(torch.nn.Linear(2, 2))
    moved = eager._send_weights(module.function, list(module.function.parameters()), torch.device("cpu", 0))
    assert moved.phases["weight_transfer"] > 0
    assert Setup(phases={"load": 2.0}).merged(moved).phases["load"] == 2.0 + moved.phases["weight_transfer"]


@pytest.mark.parametrize(
    ("named", "share", "told"),
    [
        ("float16", 0.75, "Its config names float16: add --dtype float16."),
        ("float32", 0.75, "Try --dtype bfloat16."),
        ("bfloat16", 0.25, "It needs more memory, even with --dtype bfloat16."),
    ],
)
def test_where_float32_does_not_fit_the_flag_is_named(tmp_path, monkeypatch, named, share, told):
    config = tmp_path / "config.json"
    tiny_models.save("gpt2", tmp_path)
    config.write_text(json.dumps({**json.loads(config.read_text()), "dtype": named}))
    case = Case(str(tmp_path), device="cuda", random_weights=True)
    size = 4 * sum(each.numel() for each in room.architecture_of(case).skeleton.parameters())
    fake_cuda(monkeypatch, device_count=lambda: 1, mem_get_info=lambda index: (int(share * size), size))
    message = room.shortage(case, 1 << 40)
    assert "cuda has" in message and message.endswith(told)


def test_energy_is_not_given_where_it_would_count_emptying_the_caches():
    program = Program(bool)
    runner = OperatorSampler(Case("op", "op", cache="cold"), Runner(program.bound()), FreshCalls(program)).runner()
    assert "emptying the caches" in runner.setup.reasons["gpu_energy"]


def test_iree_compiles_for_a_gpu_that_it_has_no_name_for():
    compiling = pytest.importorskip("infermeter.runtimes.iree.compiling")
    assert compiling.cuda_target("sm_80") == "sm_80"
    assert compiling.cuda_target("sm_90") in ("sm_90", "sm_89", "sm_86", "sm_80")


@pytest.mark.parametrize(("driver", "extra"), [(12, "cuda12"), (13, "cuda13")])
def test_jax_is_advised_for_the_drivers_cuda(monkeypatch, driver, extra):
    jax, runtime = map(pytest.importorskip, ("jax", "infermeter.runtimes.jax.running"))

    def none(*_):
        raise RuntimeError("Unknown backend cuda.")

    monkeypatch.setattr(runtime, "newest_cuda", lambda: driver)
    monkeypatch.setattr(jax, "devices", none)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(runtime, "_configure", lambda case: None)
    with pytest.raises(Unsupported, match=extra):
        runtime.device_of(Case("m", device="cuda"))


def test_the_default_threads_leave_out_apples_efficiency_cores(monkeypatch):
    monkeypatch.setattr(host, "usable_cpus", lambda: list(range(10)))
    monkeypatch.setattr(host, "cpu_limit", lambda: None)
    monkeypatch.setattr(host.psutil, "cpu_count", lambda logical: 10)
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: SimpleNamespace(stdout=b"6\n"))
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        on_apple = host.default_threads.__wrapped__()
    assert (on_apple, host.default_threads.__wrapped__()) == (6, 10)


def test_a_callable_that_goes_to_a_gpu_in_its_first_call_is_recorded_there(monkeypatch):
    from infermeter.devices import torch_devices
    from infermeter.runtimes.python import running as python

    assert python.start(Case("m"), Program(tuple)).review("timed").facts == {}
    monkeypatch.setattr(torch_devices, "place_in_use", lambda: torch.device("cuda", 0))
    waits = []
    fake_cuda(monkeypatch, set_device=id, empty_cache=tuple, reset_peak_memory_stats=id, synchronize=waits.append)
    fake_cuda(monkeypatch, get_device_properties=lambda device: SimpleNamespace(uuid="1"))
    again = python.start(Case("m"), Program(tuple))
    again.call()
    assert waits and again.review("timed").facts == {"device": "cuda:0", "device_uuid": "GPU-1"}
