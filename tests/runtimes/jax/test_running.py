import json
import os
import subprocess
import sys
from pathlib import Path

import numpy
import pytest

jax = pytest.importorskip("jax")

from infermeter.core.exchange.cache import Cache  # noqa: E402
from infermeter.core.spec.case import Case  # noqa: E402
from infermeter.errors import Unsupported  # noqa: E402
from infermeter.runtimes.jax import running as runtime  # noqa: E402
from infermeter.runtimes.jax.compiling import compilation_count  # noqa: E402
from infermeter.sources.program import Program  # noqa: E402

jnp = jax.numpy
CASE = Case("model", threads=2)


@pytest.fixture
def cache(tmp_path):
    return Cache(tmp_path, tmp_path / "staging")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def in_fresh_process(code, *arguments):
    prelude = (
        "import json, sys, numpy\n"
        "from infermeter.core.spec.case import Case\n"
        "from infermeter.sources.program import Program\n"
        "from infermeter.core.spec.messages import Artifact\n"
        "from infermeter.runtimes.jax import running as runtime\n"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", prelude + code, *arguments]
    return json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def run(runner):
    with runner.context():
        return runner.to_host(runner.call())


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
def test_a_module_runs_in_its_own_type(dtype, torch, cache):
    module = torch.nn.Linear(4, 3).to(getattr(torch, dtype))
    x = torch.randn(2, 4).to(module.weight.dtype)
    artifact = runtime.convert(CASE, Program(module, (x,), identity="linear"), cache)
    runner = runtime.load(CASE, artifact, {"arg0": x.double().numpy().astype(jnp.dtype(dtype))})
    (output,) = run(runner)
    assert output.dtype.name == runner.setup.facts["dtype"] == dtype
    tolerance = 8 * torch.finfo(x.dtype).eps
    numpy.testing.assert_allclose(output.astype(float), module(x).detach().double(), tolerance, tolerance)
    assert set(artifact.setup.phases) == {"export", "lower", "compile"}
    assert set(runner.setup.phases) == {"input_transfer"}
    assert runner.setup.weight_bytes == 15 * x.element_size()


def test_the_cache_serves_a_second_run_and_shapes_share_weights(torch, cache):
    module = torch.nn.Linear(4, 3)
    first, again, wider = (
        runtime.convert(CASE, Program(module, (torch.ones(batch, 4),), identity="linear"), cache) for batch in (1, 1, 2)
    )
    assert first.setup.cached == wider.setup.cached == {"export": False, "lower": False, "compile": False}
    assert again.setup.cached == {"export": True, "lower": False, "compile": True}
    assert again.setup.phases["compile"] == first.setup.phases["compile"]
    assert wider.data["graphs"][0]["weights"] == first.data["graphs"][0]["weights"]


def test_a_fresh_worker_needs_neither_torch_nor_the_compiler(torch, cache):
    module = torch.nn.Linear(4, 3)
    artifact = runtime.convert(CASE, Program(module, (torch.ones(1, 4),), identity="linear"), cache)
    threads = runtime.load(CASE, artifact, {"arg0": numpy.ones((1, 4), "float32")}).setup.facts["threads"]
    output, phases, has_torch = in_fresh_process(
        "case, artifact = Case('model', threads=int(sys.argv[2])), Artifact(json.loads(sys.argv[1]))\n"
        "runner = runtime.load(case, artifact, {'arg0': numpy.ones((1, 4), 'float32')})\n"
        "print(json.dumps([runner.call()[0].tolist(), runner.setup.phases, 'torch' in sys.modules]))",
        json.dumps(artifact.data),
        str(threads),
    )
    numpy.testing.assert_allclose(output, module(torch.ones(1, 4)).detach(), atol=1e-6)
    assert "compile" not in phases
    assert not has_torch


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted through /proc")
def test_the_pool_has_the_threads_asked_for_and_a_late_change_is_told():
    first, late = in_fresh_process(
        "program = Program(lambda x: x @ x, (numpy.ones((4, 4), 'float32'),))\n"
        "setups = [runtime.start(Case('model', threads=n), program).setup for n in (3, 1)]\n"
        "print(json.dumps([[setup.facts['threads'], list(setup.findings)] for setup in setups]))"
    )
    assert first == [3, []]
    assert late == [3, ["threads"]]


def test_a_missing_gpu_is_not_replaced_by_the_cpu():
    message = in_fresh_process(
        "try:\n"
        "    runtime.start(Case('model', threads=1, device='cuda:99'), Program(abs, (numpy.ones(1),)))\n"
        "except runtime.Unsupported as error:\n"
        "    print(json.dumps(str(error)))"
    )
    assert "cuda:99" in message


def test_a_native_function_takes_pytrees_and_static_leaves(cache):
    def function(weights, x, *, mode):
        return {"y": x @ weights["w"] * (2 if mode == "double" else 1)}

    program = Program(function, ({"w": jnp.eye(2)}, numpy.ones((1, 2), "float32")), {"mode": "double"})
    assert runtime.convert(CASE, program, cache) is None
    first, second = (runtime.start(CASE, program, cache) for _ in range(2))
    assert run(second)["y"].tolist() == [[2, 2]]
    assert (first.setup.cached, second.setup.cached) == ({"compile": False}, {"compile": True})
    assert set(first.setup.phases) == {"lower", "compile", "input_transfer"}
    assert first.setup.facts["dtype"] == "float32"


def test_a_flax_apply_function_runs():
    linen = pytest.importorskip("flax.linen")
    layer, x = linen.Dense(3), jnp.ones((2, 4))
    weights = {"params": {"kernel": jnp.ones((4, 3)), "bias": jnp.ones(3)}}
    assert run(runtime.start(CASE, Program(layer.apply, (weights, x)))).tolist() == [[5] * 3] * 2


def test_a_jitted_function_compiles_once_in_start_even_if_it_has_run():
    jitted = jax.jit(lambda x, times: jnp.tile(x, times), static_argnums=1)
    x = jnp.ones(1)
    with jax.default_matmul_precision("highest"):
        jitted(jax.device_put(x, jax.devices("cpu")[0]), 2)
    before = compilation_count()
    runner = runtime.start(CASE, Program(jitted, (x, 2)))
    assert compilation_count() == before + 1
    assert run(runner).tolist() == [1, 1]
    assert compilation_count() == before + 1


@pytest.mark.parametrize("fresh", [False, True])
def test_only_a_compilation_while_timing_is_a_finding(fresh):
    x, once = jnp.ones(2, "float16"), jax.jit(lambda x: x + 1)
    runner = runtime.start(CASE, Program(lambda: (jax.jit(lambda x: x + 1) if fresh else once)(x)))
    run(runner)
    assert runner.review("first_call").facts == {"dtype": "float16"}
    assert not runner.review("warmup").findings
    run(runner)
    assert ("recompiled" in runner.review("timed").findings) == fresh


def test_a_callable_that_returns_no_jax_array_is_a_finding():
    assert "not_waited" in runtime.start(CASE, Program(lambda: 1)).review("first_call").findings


@pytest.mark.parametrize(
    ("function", "told"),
    [(jax.jit(lambda x: x + 1, donate_argnums=0), "donates"), (lambda x: x if x[0] else -x, "cannot trace")],
)
def test_a_function_that_cannot_be_timed_says_why(function, told):
    with pytest.raises(Unsupported, match=told):
        runtime.start(CASE, Program(function, (numpy.ones(2, "float32"),)))


def test_an_onnx_file_is_unsupported(cache):
    with pytest.raises(Unsupported, match="ONNX"):
        runtime.convert(CASE, Program(Path("model.onnx")), cache)
