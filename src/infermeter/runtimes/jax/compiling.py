"""Lowers and compiles with XLA, keeps the code for later workers, and notes when a cache served it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache, processor_features, versions
from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.devices.cpu.threads import threads_named
from infermeter.runtimes.converters.aten.graph import Graph

# JAX's monitoring events for a compilation, and for one that its persistent cache served.
_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
_CACHE_HIT_EVENT = "/jax/compilation_cache/compile_time_saved_sec"


def thread_pool_size() -> int | None:
    """Return how many threads XLA really started for CPU work, or None where the system does not show that."""
    return len(threads_named("XLAEigen")) or None


def device_name(device: Any) -> str:
    """Return a JAX device's name as `--device` takes it: `cpu`, or `cuda:N`."""
    return "cpu" if device.platform == "cpu" else f"cuda:{device.local_hardware_id}"


def matmul_precision(case: Case) -> str:
    """Return the precision of float32 matrix products that JAX is to use: the case's, or else full precision."""
    return case.matmul_precision or "highest"


def compilation_count() -> int:
    """Return a count that grows with each program that JAX compiles in this process."""
    return _event_counts()[_COMPILE_EVENT]


def lower_graph(case: Case, graph: Graph, device: Any, kept_inputs: int | None = None) -> tuple[Any, float]:
    """Lower a captured graph for a device. Return the lowered program, and the seconds that it took.

    With `kept_inputs`, the inputs after that many are donated: they give their memory to the outputs.
    """
    import jax

    from infermeter.runtimes.converters.aten.interpreter import abstract_arguments, as_function, exact_types

    donated_positions: tuple[int, ...] = ()
    if kept_inputs is not None:
        first_input = len(graph.weights)
        donated_positions = tuple(range(first_input + kept_inputs, first_input + len(graph.inputs)))
    started = time.perf_counter()
    with exact_types(), jax.default_matmul_precision(matmul_precision(case)):
        jitted = jax.jit(as_function(graph), donate_argnums=donated_positions)
        lowered = jitted.lower(*abstract_arguments(graph, device))
    return lowered, time.perf_counter() - started


def compile_lowered(case: Case, lowered: Any, device: Any, cache: Cache | None) -> tuple[Any, Setup]:
    """Compile a lowered program, through the cache if there is one. Return the executable, and the compile time.

    Each entry of our cache is a JAX compilation cache of one program, which makes its writing safe.
    """
    executable = None

    def build(folder: Path | None, write: bool = True) -> dict[str, Any]:
        """Compile with `folder` as JAX's compilation cache, keep the executable, and return the `seconds` taken."""
        nonlocal executable
        with _compilation_cache(folder, write):
            started = time.perf_counter()
            executable = lowered.compile()
            return {"seconds": time.perf_counter() - started}

    is_cached = False
    if cache is None:
        seconds = build(None)["seconds"]
    else:
        label = f"{case.model}, compiled for {device_name(device)}"
        entry = cache.obtain("xla", _cache_key(case, lowered, device), label, build)
        seconds = entry.data["seconds"]
        if entry.hit:
            hits_before = _event_counts()[_CACHE_HIT_EVENT]
            retrieval_seconds = build(entry.folder, write=False)["seconds"]
            is_cached = _event_counts()[_CACHE_HIT_EVENT] > hits_before
            if not is_cached:  # JAX did not accept the entry, and has compiled again
                seconds = retrieval_seconds
    return executable, Setup(phases={"compile": seconds}, cached={"compile": is_cached})


def _cache_key(case: Case, lowered: Any, device: Any) -> dict[str, Any]:
    """Return everything that decides which machine code XLA makes from a lowered program."""
    return {
        "program": hashlib.sha256(lowered.as_text().encode()).hexdigest(),
        "processor": processor_features(),
        "device": [device_name(device), device.device_kind, device.client.platform_version],
        "threads": thread_pool_size() or case.threads,
        "flags": os.environ.get("XLA_FLAGS"),
        "settings": {name: value for name, value in os.environ.items() if name.startswith("JAX_")},
        "precision": matmul_precision(case),
        "versions": versions("jax", "jaxlib"),
    }


@contextlib.contextmanager
def _compilation_cache(folder: Path | None, write: bool) -> Iterator[None]:
    """Make `folder` JAX's compilation cache for the block, or turn that cache off for None.

    This replaces the user's own cache, which would pass a look-up off as a compilation.
    """
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    settings = {
        "jax_enable_compilation_cache": folder is not None,
        "jax_compilation_cache_dir": None if folder is None else str(folder),
        "jax_compilation_cache_max_size": -1,
        "jax_persistent_cache_min_compile_time_secs": 0.0 if write else float("inf"),
        "jax_persistent_cache_min_entry_size_bytes": -1,
        # These would put the folder's path among the compile options, and the folder moves.
        "jax_persistent_cache_enable_xla_caches": "none",
    }
    previous_settings = {name: getattr(jax.config, name) for name in settings}

    def apply(values: dict[str, Any]) -> None:
        for name, value in values.items():
            jax.config.update(name, value)
        compilation_cache.reset_cache()

    apply(settings)
    try:
        yield
    finally:
        apply(previous_settings)


@functools.cache
def _event_counts() -> dict[str, int]:
    """Return live counts of JAX's compilations and cache hits, by event name. Counting starts at the first call."""
    import jax

    counts = {_COMPILE_EVENT: 0, _CACHE_HIT_EVENT: 0}

    def count_event(event: str, seconds: float, **details: Any) -> None:
        if event in counts:
            counts[event] += 1

    jax.monitoring.register_event_duration_secs_listener(count_event)
    return counts
