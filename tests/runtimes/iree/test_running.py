import json
import os
import subprocess
import sys

import numpy
import pytest

jax = pytest.importorskip("jax")
pytest.importorskip("iree.compiler")

from infermeter.core.exchange.cache import Cache  # noqa: E402
from infermeter.core.exchange.tensors import as_tensor  # noqa: E402
from infermeter.core.spec.case import Case  # noqa: E402
from infermeter.errors import Unsupported  # noqa: E402
from infermeter.runtimes.iree import running as runtime  # noqa: E402
from infermeter.runtimes.runner import tensor_inputs  # noqa: E402
from infermeter.sources.program import Program  # noqa: E402

CASE = Case("model", threads=1)


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path, tmp_path / "staging")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def run(program, cache):
    inputs = {name: as_tensor(value).numpy() for name, value in tensor_inputs(program).items()}
    runner = runtime.load(CASE, runtime.convert(CASE, program, cache), inputs)
    runner.call()
    return runner.to_host(runner.call())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_module_with_tensors_of_several_types_matches_torch(dtype, torch, cache):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.linear = torch.nn.Embedding(9, 512), torch.nn.Linear(512, 3)
            self.register_buffer("offset", torch.tensor([1, 0]))

        def forward(self, tokens, keep, scale):
            y = self.linear(self.table(tokens + self.offset)) * keep[:, None] * scale
            return y, tokens * 2**40, ~keep

    torch.manual_seed(0)
    module = Model().to(getattr(torch, dtype))
    inputs = (
        torch.tensor([3, 8]),
        torch.tensor([True, False]),
        torch.tensor(2.0).to(module.linear.bias.dtype),
    )
    actual = run(Program(module, inputs, identity="model"), cache)
    expected = [as_tensor(value).numpy() for value in module(*inputs)]
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    tolerance = 1e-5 if dtype == "float32" else 1e-2
    for ours, theirs in zip(actual, expected):
        numpy.testing.assert_allclose(ours.astype(float), theirs.astype(float), tolerance, tolerance)


def test_a_fresh_worker_has_only_the_runtime_and_the_threads_asked_for(torch, cache):
    module = torch.nn.Linear(4, 3)
    program = Program(module, (torch.ones(1, 4),), identity="linear")
    first, again = (runtime.convert(CASE, program, cache) for _ in range(2))
    assert set(first.setup.phases) == {"export", "lower", "compile"}
    assert (first.setup.cached["compile"], again.setup.cached["compile"]) == (False, True)
    code = (
        "import json, sys, numpy\n"
        "from infermeter.core.spec.case import Case\n"
        "from infermeter.core.spec.messages import Artifact\n"
        "from infermeter.devices.cpu import threads\n"
        "from infermeter.runtimes.iree import running as iree\n"
        "inputs = {'arg0': numpy.ones((1, 4), 'float32')}\n"
        "runner = iree.load(Case('model', threads=3), Artifact(json.loads(sys.argv[1])), inputs)\n"
        "heavy = [name for name in ('torch', 'jax', 'iree.compiler') if name in sys.modules]\n"
        "counts = [runner.setup.facts['threads'], len(threads.threads_named('iree-worker'))]\n"
        "print(json.dumps([runner.to_host(runner.call())[0].tolist(), heavy, counts]))"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", code, json.dumps(again.data)]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    output, heavy, threads = json.loads(done.stdout)
    numpy.testing.assert_allclose(output, module(torch.ones(1, 4)).detach(), atol=1e-6)
    assert not heavy
    assert threads == [3, 3]


def test_a_native_function_gets_each_array_in_its_place(cache):
    arrays = {"z": numpy.float32([5, 7]), "a": numpy.float32([1, 2]), "unused": numpy.float32([0])}
    (output,) = run(Program(lambda named, times: (named["z"] - named["a"]) * times, (arrays, 2)), cache)
    assert output.tolist() == [8, 10]


def test_an_onnx_file_runs_with_its_symbolic_size_fixed(tmp_path, cache):
    onnx = pytest.importorskip("onnx")
    weight = numpy.arange(512, dtype="float32").reshape(4, 128)
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("MatMul", ["x", "w"], ["y"])],
        "a name with spaces",
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", 4])],
        [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["batch", 128])],
        [onnx.numpy_helper.from_array(weight, "w")],
    )
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)])
    onnx.save(model, tmp_path / "model.onnx", save_as_external_data=True)
    x = numpy.ones((2, 4), "float32")
    (output,) = run(Program(tmp_path / "model.onnx", kwargs={"x": x}), cache)
    numpy.testing.assert_array_equal(output, x @ weight)


def test_float64_is_refused_rather_than_narrowed(torch, cache):
    program = Program(torch.nn.Linear(2, 2).double(), (torch.ones(2).double(),), identity="linear")
    with pytest.raises(Unsupported, match="float64"):
        runtime.convert(CASE, program, cache)


def test_a_callable_without_arrays_is_unsupported(cache):
    with pytest.raises(Unsupported, match="takes none"):
        runtime.convert(CASE, Program(lambda: 1), cache)


def test_a_missing_gpu_is_not_replaced_by_the_cpu(cache):
    with pytest.raises(Unsupported, match="--device cpu"):
        runtime.convert(Case("model", threads=1, device="cuda:99"), Program(abs, (numpy.ones(1),)), cache)
