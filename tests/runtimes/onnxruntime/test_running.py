import gc
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

ort = pytest.importorskip("onnxruntime")
onnx = pytest.importorskip("onnx")

import ml_dtypes  # noqa: E402
from onnx_graphs import TABLE, WEIGHT, cache_in, encoder, linear, outputs, program_of, save, start, unary  # noqa: E402

from infermeter.core.spec.case import Case  # noqa: E402
from infermeter.errors import Unsupported, UsageError  # noqa: E402
from infermeter.runtimes.onnxruntime import options  # noqa: E402
from infermeter.runtimes.onnxruntime import running as onnxruntime  # noqa: E402


@pytest.mark.parametrize("io_binding", ["on", "off"])
def test_runs_a_file(tmp_path, io_binding):
    case = Case(encoder(tmp_path, external=True), batch=2, seq=5, threads=2, io_binding=io_binding)
    runner, setup = start(onnxruntime, case, tmp_path)
    gc.collect()
    (first,), (second,) = outputs(runner), outputs(runner)
    np.testing.assert_allclose(first, TABLE[program_of(case).kwargs["input_ids"]] @ WEIGHT, atol=1e-4)
    assert not np.shares_memory(first, second)
    assert setup.facts == {
        "provider": "cpu",
        "device": "cpu",
        "dtype": "float32",
        "threads": 2,
        "matmul_precision": "highest",
        "io_binding": io_binding,
    }
    assert set(setup.phases) == ({"compile", "input_transfer"} if io_binding == "on" else {"compile"})
    assert (setup.weight_bytes, setup.findings) == (TABLE.nbytes + WEIGHT.nbytes, {})


def test_a_timed_worker_imports_neither_torch_nor_onnx(tmp_path):
    case = Case(linear(tmp_path), threads=1)
    program = program_of(case)
    artifact = onnxruntime.convert(case, program, cache_in(tmp_path))
    script = (
        "import pickle, sys; from infermeter.runtimes.onnxruntime import running as runtime;"
        "runner = runtime.load(*pickle.load(sys.stdin.buffer)); runner.to_host(runner.call());"
        "print(sorted({'torch', 'onnx', 'onnxruntime'} & set(sys.modules)))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps((case, artifact, program.kwargs)),
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    assert printed.strip() == b"['onnxruntime']"


def test_session_options_arrive():
    given = {
        "enable_mem_pattern": False,
        "execution_mode": "ORT_PARALLEL",
        "session.intra_op.allow_spinning": False,
        "session.dynamic_block_base": 4,
    }
    case = Case("m", threads=1, optimization="basic", session_option=given)
    onnxruntime.check(case)
    made = options.session_options(case, {})
    assert not made.enable_mem_pattern
    assert made.execution_mode == ort.ExecutionMode.ORT_PARALLEL
    assert made.graph_optimization_level == ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    assert made.get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_threads_are_read_back(tmp_path):
    case = Case(linear(tmp_path), threads=1, session_option={"intra_op_num_threads": 2})
    assert start(onnxruntime, case, tmp_path)[1].facts["threads"] == 2


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"provider": "cdua"}, "Did you mean cuda?"),
        ({"provider": "cpu", "device": "cuda"}, "does not run on --device cuda"),
        ({"provider": "cuda", "device": "cpu"}, "Use --device cuda"),
        ({"provider_option": {"a": 1}}, "ignores --provider-option"),
        ({"device": "cuda", "provider_option": {"device_id": 1}}, "Use --device cuda:1"),
        ({"session_option": {"enable_mem_patern": 0}}, "Did you mean enable_mem_pattern?"),
        (
            {"session_option": {"session.intra_op.allow_spining": 0}},
            "Did you mean session.intra_op.allow_spinning?",
        ),
        ({"session_option": {"execution_mode": "ORT_PARALEL"}}, "Did you mean ORT_PARALLEL?"),
        ({"session_option": {"enable_mem_pattern": "maybe"}}, "true or false"),
        ({"session_option": {"intra_op_num_threads": 1.5}}, "whole number"),
    ],
)
def test_bad_options(given, words):
    with pytest.raises(UsageError) as caught:
        onnxruntime.check(Case("m", **given))
    assert words in str(caught.value)


def test_missing_kernels_are_named(tmp_path):
    with pytest.raises(Unsupported, match=r"bfloat16 model: .*(MatMul|Gemm)"):
        start(onnxruntime, Case(linear(tmp_path, ml_dtypes.bfloat16)), tmp_path)
    with pytest.raises(Unsupported, match="Frobnicate"):
        start(onnxruntime, Case(unary(tmp_path, [4], "Frobnicate", domain="custom")), tmp_path)


@pytest.mark.parametrize("io_binding", ["on", "off"])
def test_bfloat16_goes_in_and_comes_out(tmp_path, io_binding):
    case = Case(unary(tmp_path, [2, 3], kind=onnx.TensorProto.BFLOAT16), io_binding=io_binding)
    (got,) = outputs(start(onnxruntime, case, tmp_path)[0])
    assert got.dtype == ml_dtypes.bfloat16
    assert (got == program_of(case).kwargs["x"]).all()


def test_float16_that_is_computed_in_float32_says_so(tmp_path):
    case = Case(unary(tmp_path, [8, 8], "Det", kind=onnx.TensorProto.FLOAT16))
    _, setup = start(onnxruntime, case, tmp_path)
    assert setup.facts["dtype"] == "float32"
    assert "no float16 kernel for Det" in setup.findings["dtype_fallback"]


@pytest.mark.parametrize("scheme", ["dynamic-int8", "static-int8"])
def test_quantisation(tmp_path, scheme):
    folder = tmp_path / "model"
    folder.mkdir()
    case = Case(linear(folder), batch=8, quantize=scheme)
    runner, setup = start(onnxruntime, case, tmp_path)
    exact = program_of(case).kwargs["x"] @ WEIGHT
    assert 1e-4 < np.linalg.norm(outputs(runner)[0] - exact) / np.linalg.norm(exact) < 0.3
    assert setup.facts["integer_products"] == "1 of 1"
    # Dynamic quantisation keeps a float32 scale, and an 8-bit zero point, for each column.
    rows = len(WEIGHT)
    share = (rows + 1) / (rows + 2) if scheme == "dynamic-int8" else 1
    assert setup.readings["quantized_share"] == pytest.approx(share, abs=1e-4)
    assert setup.weight_bytes < WEIGHT.nbytes / 3
    assert not setup.findings
    again = start(onnxruntime, case, tmp_path)[1]
    assert (setup.cached["quantize"], again.cached["quantize"]) == (False, True)
    assert again.phases["quantize"] == setup.phases["quantize"]
    assert os.listdir(folder) == ["linear.onnx"]


@pytest.mark.parametrize("scheme", ["dynamic-int8", "static-int8"])
def test_nothing_to_quantise_is_a_finding(tmp_path, scheme):
    _, setup = start(onnxruntime, Case(unary(tmp_path, [4, 32], "Tanh"), quantize=scheme), tmp_path)
    assert setup.readings["quantized_share"] == 0
    assert "not_quantized" in setup.findings


def test_int8_weights_that_are_multiplied_as_floats_are_a_finding(tmp_path):
    case = Case(linear(tmp_path), quantize="static-int8", optimization="none")
    assert "not_quantized" in start(onnxruntime, case, tmp_path)[1].findings


def test_a_missing_package_gives_the_install_line(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(Unsupported, match=r"pip install onnx onnxscript onnxruntime "):
        start(onnxruntime, Case(linear(tmp_path)), tmp_path)


@pytest.mark.parametrize(("opset", "is_resolved"), [(18, True), (11, False)])
def test_static_int8_gives_each_channel_of_a_convolution_its_scale_where_the_opset_can(tmp_path, opset, is_resolved):
    weight = np.random.default_rng(0).standard_normal((2, 8, 3, 3), np.float32) * np.float32([[[[1]]], [[[1e-3]]]])
    nodes, inputs = (
        [onnx.helper.make_node("Conv", ["x", "weight"], ["y"])],
        {"x": (onnx.TensorProto.FLOAT, [1, 8, 5, 5])},
    )
    model = onnx.load(path := save(tmp_path / "conv.onnx", nodes, inputs, {"y": inputs["x"][0]}, {"weight": weight}))
    model.opset_import[0].version = opset
    onnx.save(model, path)
    case = Case(path, quantize="static-int8", threads=1)
    made = onnx.load(onnxruntime.convert(case, program_of(case), cache_in(tmp_path)).data["path"])
    (stored,) = (onnx.numpy_helper.to_array(each) for each in made.graph.initializer if len(each.dims) == 4)
    assert stored[1].any() == is_resolved
