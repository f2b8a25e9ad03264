import gc
import os
import sys

import numpy as np
import pytest

ov = pytest.importorskip("openvino")
pytest.importorskip("onnx")

import ml_dtypes  # noqa: E402
from onnx_graphs import TABLE, WEIGHT, encoder, linear, outputs, program_of, start, unary  # noqa: E402

from infermeter.core.spec.case import Case  # noqa: E402
from infermeter.errors import Unsupported  # noqa: E402
from infermeter.runtimes.openvino import running as openvino  # noqa: E402


def test_runs_a_file_in_float32(tmp_path):
    case = Case(encoder(tmp_path, external=True), batch=2, seq=5)
    runner, setup = start(openvino, case, tmp_path)
    gc.collect()
    (first,), (second,) = outputs(runner), outputs(runner)
    np.testing.assert_allclose(first, TABLE[program_of(case).kwargs["input_ids"]] @ WEIGHT, atol=1e-4)
    assert not np.shares_memory(first, second)
    assert setup.facts == {"dtype": "float32", "device": "cpu", "threads": 1, "matmul_precision": "highest"}
    assert set(setup.phases) == {"compile", "input_transfer"}
    assert (setup.weight_bytes, setup.findings) == (TABLE.nbytes + WEIGHT.nbytes, {})


def test_a_cached_compilation_tells_its_first_time(tmp_path):
    model = linear(tmp_path)
    first, again, other = (start(openvino, Case(model, batch=n), tmp_path)[1] for n in (1, 1, 2))
    assert [setup.cached["compile"] for setup in (first, again, other)] == [False, True, False]
    assert again.phases["compile"] == first.phases["compile"]


def test_a_changed_file_is_compiled_again(tmp_path):
    for operator, function in [("Tanh", np.tanh), ("Neg", np.negative)]:
        case = Case(unary(tmp_path, [4], operator))
        (got,) = outputs(start(openvino, case, tmp_path)[0])
        np.testing.assert_allclose(got, function(program_of(case).kwargs["x"]), atol=1e-5)


def test_threads_that_it_will_not_take_are_a_finding(tmp_path):
    _, setup = start(openvino, Case(linear(tmp_path), threads=os.cpu_count() + 1), tmp_path)
    assert setup.facts["threads"] <= os.cpu_count()
    assert "threads" in setup.findings


@pytest.mark.parametrize(("dtype", "capability"), [(ml_dtypes.bfloat16, "BF16"), (np.float16, "FP16")])
def test_half_precision_is_real_or_refused(tmp_path, dtype, capability):
    case = Case(linear(tmp_path, dtype))
    try:
        runner, setup = start(openvino, case, tmp_path)
    except Unsupported as refusal:
        assert "would compute in" in str(refusal)
        assert capability not in ov.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        return
    (got,) = outputs(runner)
    assert setup.facts["dtype"] == got.dtype.name == np.dtype(dtype).name
    wanted = program_of(case).kwargs["x"].astype(np.float32) @ WEIGHT
    np.testing.assert_allclose(got.astype(np.float32), wanted, atol=0.5)


def test_what_it_cannot_run_says_why(tmp_path):
    for case, words in [
        (Case(linear(tmp_path, np.float64)), "would compute float64 in float32"),
        (Case(encoder(tmp_path), device="cuda"), "does not run on cuda"),
        (Case(unary(tmp_path, [4], "Frobnicate", domain="custom")), "Frobnicate"),
    ]:
        with pytest.raises(Unsupported, match=words) as caught:
            start(openvino, case, tmp_path)
        assert "\n" not in str(caught.value)


def test_a_missing_package_gives_the_install_line(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino", None)
    with pytest.raises(Unsupported, match=r"pip install .*openvino"):
        start(openvino, Case(linear(tmp_path)), tmp_path)


def test_int4_that_would_be_all_int8_is_refused(tmp_path):
    pytest.importorskip("nncf")
    with pytest.raises(Unsupported, match="left none for int4"):
        start(openvino, Case(linear(tmp_path), quantize="weight-int4"), tmp_path)
