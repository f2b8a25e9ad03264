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
    monkeypatch.setattr(saver, "saturates", lambda: False)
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


@pytest.mark.parametrize(
    ("saved_on", "loaded_on", "is_guarded"),
    [
        ("avx2 avx_vnni", "avx2 avx512_vnni", False),
        ("avx2 avx_vnni", "avx2", True),
        ("avx2 avx_vnni", None, True),
        ("avx2", "avx2", False),
    ],
)
def test_the_slow_exact_products_are_used_only_where_8_bits_can_overflow(
    tmp_path, monkeypatch, saved_on, loaded_on, is_guarded
):
    """A folder that used them on the processor that measured it would be far slower than was reported."""
    import onnxruntime as library

    monkeypatch.setattr(quantization, "processor_features", lambda: saved_on)
    nodes = [onnx.helper.make_node("Relu", ["x"], ["y"])]
    path = onnx_graphs.save(
        tmp_path / "model.onnx", nodes, {"x": (onnx_graphs.FLOAT, [2])}, {"y": onnx_graphs.FLOAT}, {}
    )
    case = Case(path, quantize="dynamic-int8", threads=1)
    snippet = saver.session_snippet(
        Built(case, onnx_graphs.program_of(case), Setup()), "float32", saver._SOURCE, check=""
    )
    script = {**snippet.constants, "HERE": tmp_path}
    exec("\n".join([*snippet.imports, snippet.source]), script)

    if loaded_on:
        (tmp_path / "cpuinfo").write_text(f"flags : {loaded_on}")
    script["Path"] = lambda name: tmp_path / Path(name).name
    entries = {}
    monkeypatch.setattr(library.SessionOptions, "add_session_config_entry", lambda _, *entry: entries.update([entry]))
    script["load_model"]()
    assert entries == ({"session.x64quantprecision": "1"} if is_guarded else {})
