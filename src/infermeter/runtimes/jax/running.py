"""JAX and XLA: a native function as it is, or a torch module by way of its ATen graph."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache
from infermeter.core.exchange.tensors import is_tensor, is_torch_tensor, leaves
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact
from infermeter.core.spec.setup import Setup
from infermeter.devices.cuda.driver import device_at_index, gpu_index, newest_cuda
from infermeter.errors import Unsupported, install_line
from infermeter.runtimes.converters.aten.graph import Graph, float_type, map_weights, private_copy, read_graph
from infermeter.runtimes.jax.compiling import compilation_count, compile_lowered, device_name, pool_size
from infermeter.runtimes.runner import Runner, on_inputs
from infermeter.sources.program import Inputs, Program, is_module

IMPORTS = ("numpy", "jax", "infermeter.runtimes.converters.aten.interpreter")
_MOST_SHAPES = 16


def prepare(case: Case) -> None:
    """Set the device, threads and precision for a whole worker. It starts nothing.

    This must come before a factory's code runs: XLA reads the first two once, as the first array is made.
    """
    _configure(case)
    import jax

    jax.config.update("jax_default_matmul_precision", _precision(case))


def convert(case: Case, program: Program, cache: Cache) -> Artifact | None:
    if isinstance(program.function, Path):
        raise Unsupported("JAX cannot run an ONNX file. Use --runtime onnxruntime, or give the torch model.")
    if not is_module(program.function):
        return None
    if len(program.shapes) > _MOST_SHAPES:
        raise Unsupported(
            f"JAX compiles for each shape, and these inputs have {len(program.shapes)}. "
            f"Pad them to at most {_MOST_SHAPES}, as a larger --pad-to does."
        )
    device = device_of(case)
    programs = [on_inputs(program, make()) for make in program.shapes.values()] or [program]
    graphs, setup = compile_programs(case, [(each, None) for each in programs], device, cache)
    if programs[1:]:
        setup.readings["recompilations"] = len(programs) - 1
    return Artifact({"graphs": graphs, "cache": [str(cache.root), str(cache.staging)]}, setup)


def compile_programs(
    case: Case, programs: list[tuple[Program, int | None]], device: Any, cache: Cache
) -> tuple[list[dict[str, str]], Setup]:
    """Of one module, each with the `kept` of `lower_graph`. The compiler's memory then is in no worker's peak."""
    from infermeter.runtimes.converters.aten import capture

    graphs, steps = [], []
    for each, kept in programs:
        paths, exported = capture.obtain(case, each, cache)
        lowered, seconds = lower_graph(case, read_graph(paths["graph"]), device, kept)
        graphs.append(paths)
        steps += [exported, Setup(phases={"lower": seconds}), compile_lowered(case, lowered, device, cache)[1]]
    phases: Counter[str] = Counter()
    for step in steps:
        phases.update(step.phases)
    cached = {name: all(step.cached.get(name, False) for step in steps if name in step.phases) for name in phases}
    return graphs, Setup(phases=dict(phases), cached=cached, weight_bytes=steps[0].weight_bytes)


def load_programs(
    case: Case, data: dict[str, Any], device: Any, kept: int | None = None
) -> Iterator[tuple[Graph, Callable[..., Any], Setup]]:
    """Each graph of `compile_programs`, its function of the inputs, and how it was compiled. They share the weights."""
    import jax

    from infermeter.runtimes.converters.aten.interpreter import exact_types

    cache, placed = Cache(*map(Path, data["cache"])), {}
    for paths in data["graphs"]:
        graph = read_graph(paths["graph"])
        executable, compiled = compile_lowered(case, lower_graph(case, graph, device, kept)[0], device, cache)
        weights = []
        with exact_types():
            for name, stored in map_weights(graph, paths).items():
                key = name if name.startswith("weight.") else (paths["graph"], name)
                if key not in placed:
                    placed[key] = jax.device_put(private_copy(stored).numpy(), device).block_until_ready()
                weights.append(placed[key])
        yield graph, functools.partial(executable, *weights), compiled


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Runner:
    device = device_of(case)
    from infermeter.runtimes.converters.aten.interpreter import exact_types

    loaded = list(load_programs(case, artifact.data, device))
    by_shape = {tuple(tuple(value.shape) for value in graph.inputs): function for graph, function, _ in loaded}
    graph, _, compiled = loaded[0]

    def launcher(named: dict[str, Any]) -> tuple[Callable[[], Any], float]:
        with exact_types():
            arrays, seconds = _transfer(list(named.values()), device)
        return functools.partial(by_shape[tuple(each.shape for each in arrays)], *arrays), seconds

    launch, seconds = launcher(inputs)
    # What `convert` said of the compilation stands, unless the cache has lost it since.
    again = Setup() if compiled.cached["compile"] else compiled
    setup = Setup(
        facts=facts_of(case, device, graph.dtype()),
        phases={**again.phases, "input_transfer": seconds},
        cached=again.cached,
        weight_bytes=artifact.setup.weight_bytes,
    )
    return runner_of(case, device, launch, setup, launch_on=lambda other: launcher(other[1])[0])


def start(case: Case, program: Program, cache: Cache | None = None) -> Runner:
    """Run a native function. With a `cache`, workers after the first need not compile it."""
    device = device_of(case)
    import jax

    function, found, rebuild = split_arrays(program)
    if not found or isinstance(program.function, jax.stages.Compiled):
        # Jitted without arguments, the whole computation would fold to a constant.
        call = functools.partial(program.function, *program.args, **program.kwargs)
        return runner_of(case, device, call, Setup(facts=facts_of(case, device, None)), True, program.bound)

    arrays, transfer_seconds = _transfer(found, device)
    jitted, args, kwargs = rebuild(arrays)
    is_jitted = isinstance(jitted, jax.stages.Wrapped)
    if is_jitted:
        # The factory may have called it already, and the times would then be those of a look-up.
        jitted.clear_cache()
    begin = time.perf_counter()
    with jax.default_matmul_precision(_precision(case)):
        lowered = jitted.lower(*args, **kwargs) if is_jitted else lower_native(function, arrays)
        lower_seconds = time.perf_counter() - begin
        if lowered.donate_argnums:
            raise Unsupported("the function donates arguments, so it cannot run twice. Remove donate_argnums.")
        executable, compiled = compile_lowered(case, lowered, device, cache)
    # Only the user's own jit knows which arguments are static. It finds the code that was just compiled.
    call = functools.partial(jitted, *args, **kwargs) if is_jitted else functools.partial(executable, *arrays)

    any_shape = jax.jit(function)

    def launch_on(other: Inputs) -> Callable[[], Any]:
        _, given, rebuild = split_arrays(on_inputs(program, other))
        placed = _transfer(given, device)[0]
        own, args, kwargs = rebuild(placed)
        if is_jitted:
            return functools.partial(own, *args, **kwargs)
        if any(
            not is_tensor(a) and a != b for (_, a), (_, b) in zip(leaves(other), leaves((program.args, program.kwargs)))
        ):
            raise Unsupported("JAX would fix these inputs' plain values as it compiles. Give them as arrays.")
        return functools.partial(any_shape, *placed)

    phases = {"lower": lower_seconds, **compiled.phases}
    if not all(isinstance(array, jax.Array) and array.devices() == {device} for array in found):
        phases["input_transfer"] = transfer_seconds
    facts = facts_of(case, device, _float_type(arrays))
    return runner_of(case, device, call, Setup(facts=facts, phases=phases, cached=compiled.cached), launch_on=launch_on)


def split_arrays(program: Program) -> tuple[Callable[..., Any], list[Any], Callable[[Any], Any]]:
    """A native program as a function of its arrays alone, those arrays, and a way to swap them.

    The callable is searched too: one that is a pytree holds weights, which must not become constants.
    """
    import jax
    import numpy

    flat, tree = jax.tree.flatten((program.function, program.args, program.kwargs))
    if any(map(is_torch_tensor, flat)):
        raise Unsupported(
            "only a torch.nn.Module can be converted, and the factory returned a plain callable on torch "
            "tensors. Return (module, inputs), or leave --runtime out."
        )
    places = [i for i, leaf in enumerate(flat) if isinstance(leaf, (jax.Array, numpy.ndarray))]

    def rebuild(arrays: Any) -> Any:
        given = dict(zip(places, arrays))
        return jax.tree.unflatten(tree, [given.get(i, leaf) for i, leaf in enumerate(flat)])

    def model(*arrays: Any) -> Any:
        function, args, kwargs = rebuild(arrays)
        return function(*args, **kwargs)

    return model, [flat[i] for i in places], rebuild


def lower_native(function: Callable[..., Any], arrays: list[Any], **options: Any) -> Any:
    import jax

    try:
        return jax.jit(function, **options).lower(*arrays)
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        cause = str(error).strip().split("\n")[0]
        raise Unsupported(f"jax.jit cannot trace this function: {cause} Use --runtime python.") from error


def _configure(case: Case) -> None:
    if importlib.util.find_spec("jax") is None:
        raise Unsupported(f"JAX is not installed: {install_line('jax')}")
    import jax

    if case.threads:
        os.environ["PJRT_NPROC"] = str(case.threads)
    # By default JAX takes three quarters of the GPU, and the other side of a comparison shares it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    index = gpu_index(case.device)
    jax.config.update("jax_platforms", "cpu" if index is None else "cuda,cpu")
    if index is not None:
        jax.config.update("jax_cuda_visible_devices", str(index))


def _precision(case: Case) -> str:
    return case.matmul_precision or "highest"


def device_of(case: Case) -> Any:
    _configure(case)
    import jax

    index = gpu_index(case.device)
    if index is None:
        return jax.devices("cpu")[0]
    try:
        devices = [device for device in jax.devices("cuda") if device.local_hardware_id == index]
    except RuntimeError as error:
        jax.config.update("jax_platforms", "cpu")
        raise Unsupported(
            f"JAX cannot use {case.device}: {str(error).splitlines()[0]} "
            f"Install its CUDA build (pip install 'jax[cuda{min(newest_cuda() or 13, 13)}]'), or use --device cpu."
        ) from error
    if not devices:
        raise Unsupported(f"JAX sees no {case.device}. Check CUDA_VISIBLE_DEVICES, or give another index.")
    return devices[0]


def facts_of(case: Case, device: Any, dtype: str | None) -> dict[str, Any]:
    facts = {
        "dtype": dtype,
        "device": device_name(device),
        "threads": pool_size() or case.threads,
        "matmul_precision": _precision(case),
    }
    return {name: value for name, value in facts.items() if value is not None}


def _float_type(arrays: list[Any]) -> str | None:
    return float_type((str(array.dtype), array.shape) for array in arrays)


def _transfer(arrays: list[Any], device: Any) -> tuple[list[Any], float]:
    import jax
    import numpy

    # The first transfer of a process also sets JAX up.
    jax.device_put(numpy.zeros(1, "float32"), device).block_until_ready()
    begin = time.perf_counter()
    placed = jax.block_until_ready(jax.device_put(arrays, device))
    return placed, time.perf_counter() - begin


def lower_graph(case: Case, graph: Graph, device: Any, kept: int | None = None) -> tuple[Any, float]:
    """With `kept`, the inputs after that many give their memory to the outputs."""
    import jax

    from infermeter.runtimes.converters.aten.interpreter import as_function, exact_types, signature

    given_up = () if kept is None else tuple(len(graph.weights) + i for i in range(kept, len(graph.inputs)))
    begin = time.perf_counter()
    with exact_types(), jax.default_matmul_precision(_precision(case)):
        lowered = jax.jit(as_function(graph), donate_argnums=given_up).lower(*signature(graph, device))
    return lowered, time.perf_counter() - begin


def runner_of(
    case: Case,
    device: Any,
    launch: Callable[[], Any],
    setup: Setup,
    opaque: bool = False,
    launch_on: Callable[[Inputs], Callable[[], Any]] | None = None,
) -> Runner:
    """`opaque` is for a callable that we did not compile, of which only its result tells anything."""
    import jax

    wait = jax.block_until_ready
    compilations = 0

    def call() -> Any:
        return wait(launch())

    def call_on(inputs: Inputs) -> Callable[[], Any]:
        assert launch_on
        other = launch_on(inputs)
        return lambda: wait(other())

    @contextlib.contextmanager
    def context() -> Iterator[None]:
        # Counted block by block, as another side may compile in the same process.
        nonlocal compilations
        before = compilation_count()
        with jax.default_matmul_precision(_precision(case)):
            yield
        compilations += compilation_count() - before

    def review(phase: str) -> Setup:
        nonlocal compilations
        told = Setup()
        if opaque and phase == "first_call":
            with context():
                told = _inspect(call(), device)
        if phase == "timed" and compilations:
            told.findings["recompiled"] = (
                f"JAX compiled {compilations} times during timed calls, so they include compilation. "
                "Jit the function once, outside the callable, and keep its shapes and static arguments fixed."
            )
        compilations = 0
        return told

    def device_peaks() -> dict[str, int]:
        stats = device.memory_stats() or {}
        names = {"allocated": "peak_bytes_in_use", "reserved": "peak_pool_bytes"}
        return {ours: int(stats[theirs]) for ours, theirs in names.items() if theirs in stats}

    if setup.facts["threads"] != case.threads:
        setup.findings["threads"] = (
            f"XLA has {setup.facts['threads']} threads, not {case.threads}: JAX had started before the case "
            f"was set up. Start the process with PJRT_NPROC={case.threads}."
        )
    index = gpu_index(case.device)
    return Runner(
        call,
        setup,
        to_host=jax.device_get,
        review=review,
        context=context,
        device=device_at_index(index, device_peaks),
        call_on=call_on if launch_on else None,
        compilations=compilation_count,
    )


def _inspect(result: Any, device: Any) -> Setup:
    import jax

    arrays = [leaf for leaf in jax.tree.leaves(result) if isinstance(leaf, jax.Array)]
    if not arrays:
        message = (
            "The callable returns no JAX array, so nothing shows that JAX ran it or had finished. "
            "Return its results, or use --runtime python."
        )
        return Setup(findings={"not_waited": message})
    dtype = _float_type(arrays)
    told = Setup(facts={"dtype": dtype} if dtype else {})
    elsewhere = next((other for array in arrays for other in array.devices() if other != device), None)
    if elsewhere is not None:
        told.facts["device"] = device_name(elsewhere)
        told.findings["fallback"] = (
            f"The result is on {device_name(elsewhere)}, not {device_name(device)}. "
            "Put the callable's arrays on the device that the factory is given."
        )
    return told
