"""A saved int8 model on other processors than the one that quantised it."""

from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("onnxruntime")
onnx = pytest.importorskip("onnx")

import onnx_graphs  # noqa: E402

from infermeter.core.building.program import Built  # noqa: E402
from infermeter.core.spec.case import Case  # noqa: E402
from infermeter.core.spec.setup import Setup  # noqa: E402
from infermeter.runtimes.onnxruntime import quantization  # noqa: E402
from infermeter.runtimes.onnxruntime import running as onnxruntime  # noqa: E402
from infermeter.shipping import onnxruntime as saver  # noqa: E402


@pytest.mark.parametrize("scheme", ["dynamic-int8", "static-int8"])
def test_weights_of_8_bits_do_not_overflow_in_a_saved_session(tmp_path, monkeypatch, scheme):
    """The weights are made as on a processor with VNNI. Only one without it can fail this test."""
    monkeypatch.setattr(quantization, "saturates", lambda: False)
    nodes = [onnx.helper.make_node("MatMul", ["x", "weight"], ["y"])]
    # Equal weights all become 127, so two products with inputs near 255 add up to more than 16 bits hold.
    weight = np.ones((64, 16), np.float32)
    inputs = {"x": (onnx_graphs.FLOAT, [8, 64])}
    path = onnx_graphs.save(tmp_path / "m.onnx", nodes, inputs, {"y": onnx_graphs.FLOAT}, {"weight": weight})
    case = Case(path, quantize=scheme, threads=1)
    program = onnx_graphs.program_of(case)
    x = program.kwargs["x"] = np.random.default_rng(0).uniform(0.8, 1, (8, 64)).astype(np.float32)
    quantized = onnxruntime.convert(case, program, onnx_graphs.cache_in(tmp_path)).data["path"]

    snippet = saver.session_snippet(Built(case, program, Setup()), "float32", saver._SOURCE, check="")
    script = {**snippet.constants, "np": np, "HERE": Path(quantized).parent}
    exec("\n".join([*snippet.imports, snippet.source]), script)
    np.testing.assert_allclose(script["load_model"]()({"x": x})["y"], x @ weight, rtol=0.02)
