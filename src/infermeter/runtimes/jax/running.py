"""Runs a program with JAX and XLA: a native function as it is, or a torch module by way of its ATen graph."""

from __future__ import annotations

import importlib.util
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact
from infermeter.core.spec.setup import Setup
from infermeter.devices.cuda.driver import device_at_index, gpu_index, newest_cuda
from infermeter.errors import Unsupported, install_line
from infermeter.runtimes.converters.aten.graph import Graph, map_weights, private_copy, read_graph
from infermeter.runtimes.jax import native
from infermeter.runtimes.jax.compiling import (
    compilation_count,
    compile_lowered,
    device_name,
    lower_graph,
    matmul_precision,
    thread_pool_size,
)
from infermeter.runtimes.jax.native import split_arrays as split_arrays
from infermeter.runtimes.jax.review import CallReviewer
from infermeter.runtimes.runner import Runner, on_inputs
from infermeter.sources.program import Inputs, Program, is_module

IMPORTS = ("numpy", "jax", "infermeter.runtimes.converters.aten.interpreter")
#: XLA compiles once for each set of input shapes, so real inputs may have no more sets than this.
_MAX_INPUT_SHAPES = 16
#: The newest version of CUDA for which JAX has a build.
_NEWEST_CUDA_BUILD = 13
#: JAX's name for each high-water mark of device memory that we report.
_PEAK_MEMORY_STATISTICS = {"allocated": "peak_bytes_in_use", "reserved": "peak_pool_bytes"}


def prepare(case: Case) -> None:
    """Set the device, threads and precision for a whole worker. It starts nothing.

    This must come before a factory's code runs: XLA reads the first two once, as the first array is made.
    """
    _configure(case)
    import jax

    jax.config.update("jax_default_matmul_precision", matmul_precision(case))


def _configure(case: Case) -> None:
    """Tell JAX the case's device and threads, which it reads as it starts. Raise `Unsupported` if JAX is missing."""
    if importlib.util.find_spec("jax") is None:
        raise Unsupported(f"JAX is not installed: {install_line('jax')}")
    import jax

    if case.threads:
        os.environ["PJRT_NPROC"] = str(case.threads)
    # By default JAX takes three quarters of the GPU, and the other side of a comparison shares it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    gpu = gpu_index(case.device)
    if gpu is None:
        jax.config.update("jax_platforms", "cpu")
    else:
        jax.config.update("jax_platforms", "cuda,cpu")
        jax.config.update("jax_cuda_visible_devices", str(gpu))


def device_of(case: Case) -> Any:
    """Start JAX for the case, and return the JAX device that it names. Raise `Unsupported` if JAX cannot use that."""
    _configure(case)
    import jax

    gpu = gpu_index(case.device)
    if gpu is None:
        return jax.devices("cpu")[0]
    try:
        devices = [device for device in jax.devices("cuda") if device.local_hardware_id == gpu]
    except RuntimeError as error:
        jax.config.update("jax_platforms", "cpu")
        cuda_version = min(newest_cuda() or _NEWEST_CUDA_BUILD, _NEWEST_CUDA_BUILD)
        raise Unsupported(
            f"JAX cannot use {case.device}: {str(error).splitlines()[0]} "
            f"Install its CUDA build (pip install 'jax[cuda{cuda_version}]'), or use --device cpu."
        ) from error
    if not devices:
        raise Unsupported(f"JAX sees no {case.device}. Check CUDA_VISIBLE_DEVICES, or give another index.")
    return devices[0]


def convert(case: Case, program: Program, cache: Cache) -> Artifact | None:
    """Capture a torch module, and compile it into the cache for each of its input shapes.

    Return None for a native JAX function, which `start` runs as it is.
    """
    if isinstance(program.function, Path):
        raise Unsupported("JAX cannot run an ONNX file. Use --runtime onnxruntime, or give the torch model.")
    if not is_module(program.function):
        return None
    if len(program.shapes) > _MAX_INPUT_SHAPES:
        raise Unsupported(
            f"JAX compiles for each shape, and these inputs have {len(program.shapes)}. "
            f"Pad them to at most {_MAX_INPUT_SHAPES}, as a larger --pad-to does."
        )
    device = device_of(case)
    variants = [on_inputs(program, make_inputs()) for make_inputs in program.shapes.values()] or [program]
    graphs, setup = compile_programs(case, [(variant, None) for variant in variants], device, cache)
    if len(variants) > 1:
        setup.readings["recompilations"] = len(variants) - 1
    return Artifact({"graphs": graphs, "cache": [str(cache.root), str(cache.staging)]}, setup)


def compile_programs(
    case: Case, programs: list[tuple[Program, int | None]], device: Any, cache: Cache
) -> tuple[list[dict[str, str]], Setup]:
    """Capture and compile several programs of one module into the cache. Return each one's files, and the total times.

    Each program comes with its `kept_inputs` for `lower_graph`. Compiling ahead like this keeps the compiler's memory
    out of every worker's peak.
    """
    from infermeter.runtimes.converters.aten import capture

    graph_paths = []
    steps = []
    for program, kept_inputs in programs:
        paths, export_step = capture.capture_into_cache(case, program, cache)
        lowered, lower_seconds = lower_graph(case, read_graph(paths["graph"]), device, kept_inputs)
        _, compile_step = compile_lowered(case, lowered, device, cache)
        graph_paths.append(paths)
        steps += [export_step, Setup(phases={"lower": lower_seconds}), compile_step]
    return graph_paths, _sum_steps(steps)


def _sum_steps(steps: list[Setup]) -> Setup:
    """Add up the seconds of each phase over several steps. A phase counts as cached only if it was in all of them."""
    phases: Counter[str] = Counter()
    for step in steps:
        phases.update(step.phases)
    cached = {phase: all(step.cached.get(phase, False) for step in steps if phase in step.phases) for phase in phases}
    return Setup(phases=dict(phases), cached=cached, weight_bytes=steps[0].weight_bytes)


def load_programs(
    case: Case, data: dict[str, Any], device: Any, kept_inputs: int | None = None
) -> Iterator[tuple[Graph, Callable[..., Any], Setup]]:
    """Yield each graph that an artifact's `data` names, its compiled function of the inputs, and how it was compiled.

    The functions share one copy of the weights on the device.
    """
    import jax

    from infermeter.runtimes.converters.aten.interpreter import exact_types

    cache = Cache(*map(Path, data["cache"]))
    weights_on_device = {}
    for paths in data["graphs"]:
        graph = read_graph(paths["graph"])
        lowered, _ = lower_graph(case, graph, device, kept_inputs)
        executable, compilation = compile_lowered(case, lowered, device, cache)
        weights = []
        with exact_types():
            for name, stored in map_weights(graph, paths).items():
                # The module's weights are the same in every graph, but each graph numbers its own constants.
                key = name if name.startswith("weight.") else (paths["graph"], name)
                if key not in weights_on_device:
                    weights_on_device[key] = jax.device_put(private_copy(stored).numpy(), device).block_until_ready()
                weights.append(weights_on_device[key])
        yield graph, partial(executable, *weights), compilation


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Runner:
    """Load the graphs that `convert` compiled, and return a runner that calls the one for the shapes of its inputs."""
    device = device_of(case)
    from infermeter.runtimes.converters.aten.interpreter import exact_types

    programs = list(load_programs(case, artifact.data, device))
    function_by_shapes = {}
    for graph, function, _ in programs:
        function_by_shapes[tuple(tuple(value.shape) for value in graph.inputs)] = function

    def make_launch(named_arrays: dict[str, Any]) -> tuple[Callable[[], Any], float]:
        """Put inputs on the device. Return the launch on them, and the seconds of the transfer."""
        with exact_types():
            arrays, seconds = _transfer(list(named_arrays.values()), device)
        shapes = tuple(array.shape for array in arrays)
        return partial(function_by_shapes[shapes], *arrays), seconds

    def launch_on(other_inputs: Inputs) -> Callable[[], Any]:
        _, named_arrays = other_inputs
        other_launch, _ = make_launch(named_arrays)
        return other_launch

    launch, transfer_seconds = make_launch(inputs)
    first_graph, _, compilation = programs[0]
    # What `convert` reported of the compilation stands, unless the cache has lost it since.
    recompilation = Setup() if compilation.cached["compile"] else compilation
    setup = Setup(
        facts=facts_of(case, device, first_graph.dtype()),
        phases={**recompilation.phases, "input_transfer": transfer_seconds},
        cached=recompilation.cached,
        weight_bytes=artifact.setup.weight_bytes,
    )
    return runner_of(case, device, launch, setup, launch_on=launch_on)


def start(case: Case, program: Program, cache: Cache | None = None) -> Runner:
    """Compile a native JAX function, and return its runner. With a `cache`, later workers need not compile it."""
    device = device_of(case)
    import jax

    function, arrays, rebuild = native.split_arrays(program)
    if not arrays or isinstance(program.function, jax.stages.Compiled):
        # Jitted without arguments, the whole computation would fold to a constant.
        launch = partial(program.function, *program.args, **program.kwargs)
        setup = Setup(facts=facts_of(case, device, None))
        return runner_of(case, device, launch, setup, opaque=True, launch_on=program.bound)

    device_arrays, transfer_seconds = _transfer(arrays, device)
    user_function, args, kwargs = rebuild(device_arrays)
    is_jitted = isinstance(user_function, jax.stages.Wrapped)
    if is_jitted:
        # The factory may have called it already, and the times would then be those of a look-up.
        user_function.clear_cache()
    started = time.perf_counter()
    with jax.default_matmul_precision(matmul_precision(case)):
        lowered = user_function.lower(*args, **kwargs) if is_jitted else native.lower_native(function, device_arrays)
        lower_seconds = time.perf_counter() - started
        if lowered.donate_argnums:
            raise Unsupported("the function donates arguments, so it cannot run twice. Remove donate_argnums.")
        executable, compilation = compile_lowered(case, lowered, device, cache)
    # Only the user's own jit knows which arguments are static. It finds the code that was just compiled.
    launch = partial(user_function, *args, **kwargs) if is_jitted else partial(executable, *device_arrays)
    launch_on = partial(_launch_native_on, program, device, None if is_jitted else jax.jit(function))

    phases = {"lower": lower_seconds, **compilation.phases}
    if not all(isinstance(array, jax.Array) and array.devices() == {device} for array in arrays):
        phases["input_transfer"] = transfer_seconds
    facts = facts_of(case, device, native.main_float_dtype(device_arrays))
    setup = Setup(facts=facts, phases=phases, cached=compilation.cached)
    return runner_of(case, device, launch, setup, launch_on=launch_on)


def _launch_native_on(program: Program, device: Any, our_jit: Any, inputs: Inputs) -> Callable[[], Any]:
    """Put other inputs of a native program on the device, and return the launch on them.

    `our_jit` is the program jitted as a function of its arrays, or None if the user's function is jitted already.
    """
    _, arrays, rebuild = native.split_arrays(on_inputs(program, inputs))
    device_arrays, _ = _transfer(arrays, device)
    user_function, args, kwargs = rebuild(device_arrays)
    if our_jit is None:
        return partial(user_function, *args, **kwargs)
    if native.plain_values_differ(program, inputs):
        raise Unsupported("JAX would fix these inputs' plain values as it compiles. Give them as arrays.")
    return partial(our_jit, *device_arrays)


def _transfer(arrays: list[Any], device: Any) -> tuple[list[Any], float]:
    """Put arrays on a JAX device and wait for them. Return the arrays there, and the seconds that it took."""
    import jax
    import numpy

    # The first transfer of a process also sets JAX up.
    jax.device_put(numpy.zeros(1, "float32"), device).block_until_ready()
    started = time.perf_counter()
    device_arrays = jax.block_until_ready(jax.device_put(arrays, device))
    return device_arrays, time.perf_counter() - started


def facts_of(case: Case, device: Any, dtype: str | None) -> dict[str, Any]:
    """Return the dtype, device, threads and precision that JAX runs the case with, leaving out any that is unknown."""
    facts = {
        "dtype": dtype,
        "device": device_name(device),
        "threads": thread_pool_size() or case.threads,
        "matmul_precision": matmul_precision(case),
    }
    return {name: value for name, value in facts.items() if value is not None}


def runner_of(
    case: Case,
    device: Any,
    launch: Callable[[], Any],
    setup: Setup,
    opaque: bool = False,
    launch_on: Callable[[Inputs], Callable[[], Any]] | None = None,
) -> Runner:
    """Return a runner whose call makes `launch`, which only queues work in JAX, and then waits for its result.

    `opaque` marks a callable that we did not compile, so that only its result shows where and how it ran.
    `launch_on` returns the launch on other inputs.
    """
    import jax

    wait = jax.block_until_ready

    def call() -> Any:
        return wait(launch())

    def call_on(inputs: Inputs) -> Callable[[], Any]:
        assert launch_on
        other_launch = launch_on(inputs)
        return lambda: wait(other_launch())

    if setup.facts["threads"] != case.threads:
        setup.findings["threads"] = (
            f"XLA has {setup.facts['threads']} threads, not {case.threads}: JAX had started before the case "
            f"was set up. Start the process with PJRT_NPROC={case.threads}."
        )
    reviewer = CallReviewer(case, device, opaque_call=call if opaque else None)
    return Runner(
        call,
        setup,
        to_host=jax.device_get,
        review=reviewer.review,
        context=reviewer.context,
        device=device_at_index(gpu_index(case.device), partial(_peak_device_memory, device)),
        call_on=call_on if launch_on else None,
        compilations=compilation_count,
    )


def _peak_device_memory(device: Any) -> dict[str, int]:
    """Return the most bytes that JAX has allocated and reserved on a device, as far as it keeps count."""
    statistics = device.memory_stats() or {}
    return {name: int(statistics[key]) for name, key in _PEAK_MEMORY_STATISTICS.items() if key in statistics}
