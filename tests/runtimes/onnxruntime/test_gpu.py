"""The GPU providers: their settings and fall-backs against a fake, and the real thing where there is one."""

import os
from pathlib import Path

import numpy as np
import pytest

ort = pytest.importorskip("onnxruntime")
pytest.importorskip("onnx")

import ml_dtypes  # noqa: E402
from onnx_graphs import WEIGHT, cache_in, linear, outputs, program_of, start  # noqa: E402

from infermeter.core.building.program import Built  # noqa: E402
from infermeter.core.spec.case import Case  # noqa: E402
from infermeter.core.spec.setup import Setup  # noqa: E402
from infermeter.devices.cuda import driver  # noqa: E402
from infermeter.devices.cuda.driver import Gpu  # noqa: E402
from infermeter.errors import Unsupported, UsageError  # noqa: E402
from infermeter.runtimes.onnxruntime import decoding as decoder  # noqa: E402
from infermeter.runtimes.onnxruntime import options, survey, tensorrt  # noqa: E402
from infermeter.runtimes.onnxruntime import running as onnxruntime  # noqa: E402
from infermeter.runtimes.onnxruntime.options import CPU, CUDA, TENSORRT  # noqa: E402
from infermeter.shipping import onnxruntime as saver  # noqa: E402
from infermeter.sources.program import Program  # noqa: E402


@pytest.fixture(autouse=True)
def private_environment(monkeypatch):
    monkeypatch.setenv("NVIDIA_TF32_OVERRIDE", "")
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE")


@pytest.fixture
def gpu_build(monkeypatch):
    """A GPU build whose sessions run on the CPU. They claim the providers in `starts`."""

    class Session(ort.InferenceSession):
        starts = (CPU,)
        asked = None

        def __init__(self, path, settings, providers, **more):
            Session.asked = dict(providers)
            super().__init__(path, settings, [CPU], **more)

        def get_providers(self):
            return list(self.starts)

        def get_provider_options(self):
            return self.asked

        def end_profiling(self):
            profile = Path(super().end_profiling())
            profile.write_text(profile.read_text().replace(CPU, self.starts[0]))
            return str(profile)

    bind_output = ort.IOBinding.bind_output
    monkeypatch.setattr(ort.IOBinding, "bind_output", lambda self, name, *device: bind_output(self, name))
    monkeypatch.setattr(ort, "InferenceSession", Session)
    monkeypatch.setattr(ort, "get_available_providers", lambda: [TENSORRT, CUDA, CPU])
    monkeypatch.setattr(ort, "preload_dlls", lambda: None)
    for module in (driver, onnxruntime, tensorrt):
        monkeypatch.setattr(module, "describe_gpu", lambda index: Gpu(f"GPU-{index}", "sm_90"))
    return Session


def test_a_provider_that_the_build_lacks_gives_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(ort, "get_available_providers", lambda: [CPU])
    with pytest.raises(Unsupported, match=r"no CUDAExecutionProvider.*pip install .*onnxruntime-gpu"):
        start(onnxruntime, Case(linear(tmp_path), device="cuda"), tmp_path)


def test_providers_by_name_and_by_device():
    assert options.providers(Case("m", provider="CPUExecutionProvider")) == [(CPU, {})]
    assert [name for name, _ in options.providers(Case("m", provider="TensorRT"))] == [TENSORRT, CUDA, CPU]
    case = Case("m", device="cuda:1", provider_option={"enable_cuda_graph": 1})
    assert options.providers(case)[0] == (CUDA, {"device_id": "1", "use_tf32": "0", "enable_cuda_graph": "1"})


@pytest.mark.parametrize("precision", ["highest", "high"])
def test_cuda_facts_are_read_back(tmp_path, gpu_build, precision):
    gpu_build.starts = (CUDA, CPU)
    runner, setup = start(onnxruntime, Case(linear(tmp_path), device="cuda:1", matmul_precision=precision), tmp_path)
    assert [setup.facts[name] for name in ("provider", "device", "matmul_precision")] == [
        "cuda",
        "cuda:1",
        precision,
    ]
    assert (runner.device.uuid, setup.findings) == ("GPU-1", {})


def test_a_session_that_falls_back_tells_the_truth(tmp_path, gpu_build):
    runner, setup = start(onnxruntime, Case(linear(tmp_path), device="cuda"), tmp_path)
    assert (setup.facts["provider"], setup.facts["device"], runner.device.uuid) == ("cpu", "cpu", None)
    assert "did not start" in setup.findings["cpu_fallback"]


def test_tensorrt_builds_its_engines_once(tmp_path, gpu_build):
    gpu_build.starts = (TENSORRT, CUDA, CPU)
    case = Case(linear(tmp_path), provider="tensorrt")
    first, second = (start(onnxruntime, case, tmp_path)[1] for _ in range(2))
    assert (first.cached["compile"], second.cached["compile"]) == (False, True)
    assert first.phases["compile"] == second.phases["compile"]
    (entry,) = cache_in(tmp_path).entries()
    assert gpu_build.asked[TENSORRT]["trt_engine_cache_path"] == str(entry.folder)
    assert (os.environ["NVIDIA_TF32_OVERRIDE"], second.facts["matmul_precision"]) == ("0", "highest")


def test_tensorrt_that_does_not_start_is_not_cached(tmp_path, gpu_build):
    gpu_build.starts = (CUDA, CPU)
    _, setup = start(onnxruntime, Case(linear(tmp_path), provider="tensorrt"), tmp_path)
    assert (setup.facts["provider"], list(setup.findings)) == ("cuda", ["provider_fallback"])
    assert cache_in(tmp_path).entries() == []


@pytest.fixture
def graph_replay(gpu_build, monkeypatch):
    """Sessions that replay a graph as CUDA does: each call works on the buffers that the first one had."""
    run = gpu_build.run_with_iobinding
    from_numpy = ort.OrtValue.ortvalue_from_numpy

    def replay(session, binding):
        run(session, vars(session).setdefault("recorded", binding))

    gpu_build.starts = (CUDA, CPU)
    monkeypatch.setattr(gpu_build, "run_with_iobinding", replay)
    # A value on a GPU is a copy, and one on the host points into its array.
    monkeypatch.setattr(ort.OrtValue, "ortvalue_from_numpy", lambda x, *gpu: from_numpy(x.copy() if gpu else x))
    return gpu_build


def check_graph_follows_its_inputs(folder, **options):
    case = Case(linear(folder), batch=4, **options)
    runner, _ = start(onnxruntime, case, folder)
    own = program_of(case).kwargs["x"]
    first, second = np.random.default_rng(5).standard_normal((2, 4, 32), np.float32)
    on_first, on_second = (runner.call_on(((), {"x": array})) for array in (first, second))
    for call, array in [(runner.call, own), (on_first, first), (on_second, second), (runner.call, own)]:
        np.testing.assert_allclose(runner.to_host(call())[0], array @ WEIGHT, atol=1e-4)
    with pytest.raises(Unsupported, match=r"recorded with x of shape \[4, 32\]"):
        runner.call_on(((), {"x": first[:2]}))


def test_a_cuda_graph_answers_for_the_inputs_of_each_call(tmp_path, graph_replay):
    check_graph_follows_its_inputs(tmp_path, device="cuda", provider_option={"enable_cuda_graph": 1})


def test_a_tensorrt_graph_answers_for_the_inputs_of_each_call(tmp_path, graph_replay):
    graph_replay.starts = (TENSORRT, CUDA, CPU)
    check_graph_follows_its_inputs(tmp_path, provider="tensorrt", provider_option={"trt_cuda_graph_enable": True})


@pytest.mark.gpu
def test_a_cuda_graph_of_onnxruntime_on_a_real_gpu(tmp_path):
    check_graph_follows_its_inputs(tmp_path, device="cuda", provider_option={"enable_cuda_graph": 1})


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"device": "cuda", "data": "rows.npz"}, "--data"),
        ({"device": "cuda", "io_binding": "off"}, "--io-binding off"),
        ({"provider": "migraphx"}, "only the cuda and tensorrt providers"),
    ],
)
def test_a_cuda_graph_is_refused_where_its_buffers_would_move(given, words):
    onnxruntime.check(Case("m", provider_option={"enable_cuda_graph": 0}, **given))
    with pytest.raises(UsageError, match=f"enable_cuda_graph replays .*{words}"):
        onnxruntime.check(Case("m", provider_option={"enable_cuda_graph": 1}, **given))


def test_a_cuda_graph_is_refused_for_a_generation(tmp_path):
    case = Case("m", "generate", device="cuda", provider_option={"enable_cuda_graph": 1})
    with pytest.raises(Unsupported, match="each step of a generation"):
        decoder.convert(case, Program(tmp_path / "decoder.onnx"), cache_in(tmp_path))


def test_a_cuda_graph_is_not_saved(tmp_path):
    case = Case(linear(tmp_path), device="cuda", provider_option={"enable_cuda_graph": 1})
    with pytest.raises(Unsupported, match="--save takes new arrays"):
        saver.write(None, Built(case, program_of(case), Setup()), tmp_path, [])


def judged(*nodes):
    events = [
        {
            "name": f"node{index}_kernel_time",
            "dur": 10,
            "args": {"provider": provider, "op_name": operator, "output_type_shape": [tensor]},
        }
        for index, (provider, operator, tensor) in enumerate(nodes)
    ]
    taken = {"providers": [CUDA, CPU], "groups": survey.group_nodes(events)}
    return survey.find_fallbacks(CUDA, [CUDA, CPU], "float32", taken)


BIG = {"float": [64, 64]}


def test_shape_arithmetic_on_the_cpu_is_no_fallback():
    facts, findings = judged((CUDA, "MatMul", BIG), *[(CPU, "Concat", {"int64": [3]})] * 9)
    assert (facts, findings) == ({"provider": "cuda", "dtype": "float32"}, {})


def test_real_work_on_the_cpu_is_named():
    facts, findings = judged(*[(CUDA, "MatMul", BIG)] * 9, (CPU, "Det", BIG))
    assert (facts["provider"], facts["cpu_nodes"]) == ("cuda", "1 of 10")
    assert "Det" in findings["cpu_fallback"]


def test_a_provider_that_takes_no_node_did_not_run():
    facts, findings = judged((CUDA, "MemcpyToHost", BIG), (CPU, "Det", BIG))
    assert facts["provider"] == "cpu"
    assert "took none" in findings["cpu_fallback"]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("provider", "dtype", "io_binding", "tolerance"),
    [
        ("cuda", np.float32, "on", 1e-4),
        ("cuda", np.float32, "off", 1e-4),
        ("cuda", np.float16, "on", 0.1),
        ("cuda", ml_dtypes.bfloat16, "on", 0.5),
        ("tensorrt", np.float32, "on", 1e-4),
    ],
)
def test_on_a_real_gpu(tmp_path, provider, dtype, io_binding, tolerance):
    if CUDA not in ort.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    if provider == "tensorrt":
        pytest.importorskip("tensorrt")
    case = Case(linear(tmp_path, dtype), device="cuda", provider=provider, batch=64, io_binding=io_binding)
    runner, setup = start(onnxruntime, case, tmp_path)
    wanted = program_of(case).kwargs["x"].astype(np.float32) @ WEIGHT
    np.testing.assert_allclose(outputs(runner)[0].astype(np.float32), wanted, atol=tolerance)
    assert (setup.facts["provider"], setup.facts["device"], setup.findings) == (provider, "cuda:0", {})
    assert runner.device.uuid.startswith("GPU-")
