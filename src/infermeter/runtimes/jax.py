"""JAX and XLA: a native function as it is, or a torch module by way of its ATen graph."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib.util
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from infermeter.cache import Cache, processor, versions
from infermeter.case import Case
from infermeter.errors import Unsupported, install_line
from infermeter.models import Program, is_module
from infermeter.runtimes import Artifact, Runner, Setup
from infermeter.runtimes.aten.graph import Graph, float_type, map_weights, read_graph, release_pages
from infermeter.runtimes.libcuda import describe_gpu, gpu_index
from infermeter.tensors import is_torch_tensor

IMPORTS = ("numpy", "jax", "infermeter.runtimes.aten.interpreter")

_COMPILED = "/jax/core/compile/backend_compile_duration"
_SERVED = "/jax/compilation_cache/compile_time_saved_sec"


def prepare(case: Case) -> None:
    """Set the device, threads and precision. XLA reads the first two once, as the first array is made.

    So this must come before a factory's code runs. It starts nothing.
    """
    if importlib.util.find_spec("jax") is None:
        raise Unsupported(f"JAX is not installed: {install_line('jax')}")
    import jax

    os.environ["PJRT_NPROC"] = str(case.threads)
    # By default JAX takes three quarters of the GPU, and the other side of a comparison shares it.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    index = gpu_index(case.device)
    jax.config.update("jax_platforms", "cpu" if index is None else "cuda,cpu")
    if index is not None:
        jax.config.update("jax_cuda_visible_devices", str(index))
    jax.config.update("jax_default_matmul_precision", case.matmul_precision or "highest")


def convert(case: Case, program: Program, cache: Cache) -> Artifact | None:
    if isinstance(program.function, Path):
        raise Unsupported("JAX cannot run an ONNX file. Use --runtime onnxruntime, or give the torch model.")
    if not is_module(program.function):
        return None
    device = _device(case)
    from infermeter.runtimes.aten import capture

    paths, exported = capture.obtain(case, program, cache)
    lowered, lower_seconds = _lower_graph(read_graph(paths["graph"]), device)
    # Compiling here keeps the compiler's memory out of every timed worker's peak.
    _, compiled = _compile(case, lowered, device, cache)
    return Artifact(
        {**paths, "cache": [str(cache.root), str(cache.staging)]},
        Setup(
            phases={**exported.phases, "lower": lower_seconds, **compiled.phases},
            cached={**exported.cached, "lower": False, **compiled.cached},
            weight_bytes=exported.weight_bytes,
        ),
    )


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Runner:
    device = _device(case)
    import jax

    from infermeter.runtimes.aten.interpreter import exact_types

    graph = read_graph(artifact.data["graph"])
    cache = Cache(*map(Path, artifact.data["cache"]))
    executable, compiled = _compile(case, _lower_graph(graph, device)[0], device, cache)
    with exact_types():
        weights = []
        for weight in map_weights(graph, artifact.data).values():
            weights.append(jax.device_put(weight.numpy(), device).block_until_ready())
            release_pages(weight)
        arrays, seconds = _transfer(list(inputs.values()), device)
    # What `convert` said of the compilation stands, unless the cache has lost it since.
    again = Setup() if compiled.cached["compile"] else compiled
    setup = Setup(
        facts=_facts(case, device, graph.dtype()),
        phases={**again.phases, "input_transfer": seconds},
        cached=again.cached,
        weight_bytes=artifact.setup.weight_bytes,
    )
    return _runner(case, device, functools.partial(executable, *weights, *arrays), setup)


def start(case: Case, program: Program, cache: Cache | None = None) -> Runner:
    """Run a native function. With a `cache`, workers after the first need not compile it."""
    device = _device(case)
    import jax

    function, found, rebuild = split_arrays(program)
    if not found:
        # Jitted without arguments, the whole computation would fold to a constant.
        call = functools.partial(program.function, *program.args, **program.kwargs)
        return _runner(case, device, call, Setup(facts=_facts(case, device, None)), opaque=True)

    arrays, transfer_seconds = _transfer(found, device)
    # The factory may have called it already, and the times would then be those of a look-up.
    jax.clear_caches()
    begin = time.perf_counter()
    if isinstance(program.function, jax.stages.Wrapped):
        jitted, args, kwargs = rebuild(arrays)
        lowered = jitted.lower(*args, **kwargs)
        if lowered.donate_argnums:
            raise Unsupported(
                "the function donates arguments, so it cannot be called twice. Remove donate_argnums."
            )
    else:
        jitted, lowered = None, lower_native(function, arrays)
    lower_seconds = time.perf_counter() - begin
    executable, compiled = _compile(case, lowered, device, cache)
    # Only the user's own jit knows which arguments are static. It finds the code that was just compiled.
    call = functools.partial(jitted, *args, **kwargs) if jitted else functools.partial(executable, *arrays)

    phases = {"lower": lower_seconds, **compiled.phases}
    if not all(isinstance(array, jax.Array) and array.devices() == {device} for array in found):
        phases["input_transfer"] = transfer_seconds
    facts = _facts(case, device, _float_type(arrays))
    return _runner(case, device, call, Setup(facts=facts, phases=phases, cached=compiled.cached))


def split_arrays(program: Program) -> tuple[Callable[..., Any], list[Any], Callable[[Any], Any]]:
    """A native program as a function of its arrays alone, those arrays, and a way to put others in their place.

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


def _device(case: Case) -> Any:
    prepare(case)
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
            "Install its CUDA build (pip install 'jax[cuda12]'), or use --device cpu."
        ) from error
    if not devices:
        raise Unsupported(f"JAX sees no {case.device}. Check CUDA_VISIBLE_DEVICES, or give another index.")
    return devices[0]


def _pool_size() -> int | None:
    """The threads that XLA really started for CPU work, where the system tells."""
    names = []
    for file in Path("/proc/self/task").glob("*/comm"):
        with contextlib.suppress(OSError):  # The thread has ended.
            names.append(file.read_text())
    return sum("XLAEigen" in name for name in names) or None


def _facts(case: Case, device: Any, dtype: str | None) -> dict[str, Any]:
    import jax

    facts = {
        "dtype": dtype,
        "device": _device_name(device),
        "threads": _pool_size() or case.threads,
        "matmul_precision": jax.config.jax_default_matmul_precision,
    }
    return {name: value for name, value in facts.items() if value is not None}


def _device_name(device: Any) -> str:
    return "cpu" if device.platform == "cpu" else f"cuda:{device.local_hardware_id}"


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


def _lower_graph(graph: Graph, device: Any) -> tuple[Any, float]:
    import jax

    from infermeter.runtimes.aten.interpreter import as_function, exact_types, signature

    begin = time.perf_counter()
    with exact_types():
        lowered = jax.jit(as_function(graph)).lower(*signature(graph, device))
    return lowered, time.perf_counter() - begin


def _compile(case: Case, lowered: Any, device: Any, cache: Cache | None) -> tuple[Any, Setup]:
    """Each entry of our cache is a JAX compilation cache of one program, which makes its writing safe."""
    built = []

    def build(folder: Path | None, write: bool = True) -> dict[str, Any]:
        with _compilation_cache(folder, write):
            begin = time.perf_counter()
            built.append(lowered.compile())
            return {"seconds": time.perf_counter() - begin}

    if cache is None:
        data, served = build(None), False
    else:
        key = {
            "program": hashlib.sha256(lowered.as_text().encode()).hexdigest(),
            "processor": processor(),
            "device": [_device_name(device), device.device_kind, device.client.platform_version],
            "threads": _pool_size() or case.threads,
            "flags": os.environ.get("XLA_FLAGS"),
            "settings": {name: value for name, value in os.environ.items() if name.startswith("JAX_")},
            "precision": case.matmul_precision or "highest",
            "versions": versions("jax", "jaxlib"),
        }
        entry = cache.obtain("xla", key, f"{case.model}, compiled for {_device_name(device)}", build)
        data, served = entry.data, False
        if entry.hit:
            before = _events()[_SERVED]
            retrieval = build(entry.folder, write=False)
            served = _events()[_SERVED] > before
            data = data if served else retrieval
    return built[0], Setup(phases={"compile": data["seconds"]}, cached={"compile": served})


@contextlib.contextmanager
def _compilation_cache(folder: Path | None, write: bool) -> Iterator[None]:
    """Replace the user's own compilation cache, which would pass a look-up off as a compilation."""
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    settings = {
        "jax_enable_compilation_cache": folder is not None,
        "jax_compilation_cache_dir": folder and str(folder),
        "jax_compilation_cache_max_size": -1,
        "jax_persistent_cache_min_compile_time_secs": 0.0 if write else float("inf"),
        "jax_persistent_cache_min_entry_size_bytes": -1,
        # These would put the folder's path among the compile options, and the folder moves.
        "jax_persistent_cache_enable_xla_caches": "none",
    }
    before = {name: getattr(jax.config, name) for name in settings}

    def apply(values: dict[str, Any]) -> None:
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    apply(settings)
    try:
        yield
    finally:
        apply(before)


@functools.cache
def _events() -> dict[str, int]:
    """Live counts of compilations, and of those that a cache served, since the first look."""
    import jax

    counts = {_COMPILED: 0, _SERVED: 0}

    def count(event: str, seconds: float, **details: Any) -> None:
        if event in counts:
            counts[event] += 1

    jax.monitoring.register_event_duration_secs_listener(count)
    return counts


def _runner(case: Case, device: Any, launch: Callable[[], Any], setup: Setup, opaque: bool = False) -> Runner:
    """`opaque` is for a callable that we did not compile, of which only its result tells anything."""
    import jax

    wait = jax.block_until_ready
    compilations = _events()[_COMPILED]

    def call() -> Any:
        return wait(launch())

    def review(phase: str) -> Setup:
        nonlocal compilations
        told = _inspect(call(), device) if opaque and phase == "first_call" else Setup()
        before, compilations = compilations, _events()[_COMPILED]
        if phase == "timed" and compilations > before:
            told.findings["recompiled"] = (
                f"JAX compiled {compilations - before} times during timed calls, so they include compilation. "
                "Jit the function once, outside the callable, and keep its shapes and static arguments fixed."
            )
        return told

    def device_peaks() -> dict[str, int]:
        stats = device.memory_stats() or {}
        names = {"allocated": "peak_bytes_in_use", "reserved": "peak_pool_bytes"}
        return {ours: int(stats[theirs]) for ours, theirs in names.items() if theirs in stats}

    if setup.facts["threads"] != case.threads:
        setup.findings["threads"] = (
            f"XLA has {setup.facts['threads']} threads, not {case.threads}: JAX had started before the case was "
            f"set up. Start the process with PJRT_NPROC={case.threads}."
        )
    index = gpu_index(case.device)
    return Runner(
        call,
        setup,
        to_host=jax.device_get,
        review=review,
        device_peaks=dict if index is None else device_peaks,
        device_uuid=None if index is None else describe_gpu(index).uuid,
    )


def _inspect(result: Any, device: Any) -> Setup:
    import jax

    arrays = [leaf for leaf in jax.tree.leaves(result) if isinstance(leaf, jax.Array)]
    if not arrays:
        message = (
            "the callable returns no JAX array, so nothing shows that JAX ran it or had finished. "
            "Return its results, or use --runtime python."
        )
        return Setup(findings={"not_waited": message})
    dtype = _float_type(arrays)
    told = Setup(facts={"dtype": dtype} if dtype else {})
    elsewhere = next((other for array in arrays for other in array.devices() if other != device), None)
    if elsewhere is not None:
        told.facts["device"] = _device_name(elsewhere)
        told.findings["fallback"] = (
            f"the result is on {_device_name(elsewhere)}, not {_device_name(device)}. "
            "Put the callable's arrays on the device that the factory is given."
        )
    return told
