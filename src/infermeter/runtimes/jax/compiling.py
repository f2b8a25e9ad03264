"""Compile with XLA, keep the code for later workers, and know when a cache served it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache, processor, versions
from infermeter.core.spec.case import Case
from infermeter.core.spec.setup import Setup
from infermeter.devices.cpu.threads import threads_named

_COMPILED = "/jax/core/compile/backend_compile_duration"
_SERVED = "/jax/compilation_cache/compile_time_saved_sec"


def pool_size() -> int | None:
    """The threads that XLA really started for CPU work, where the system tells."""
    return len(threads_named("XLAEigen")) or None


def device_name(device: Any) -> str:
    return "cpu" if device.platform == "cpu" else f"cuda:{device.local_hardware_id}"


def compilation_count() -> int:
    """It grows with each program that JAX compiles in this process."""
    return _events()[_COMPILED]


def compile_lowered(case: Case, lowered: Any, device: Any, cache: Cache | None) -> tuple[Any, Setup]:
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
            "device": [device_name(device), device.device_kind, device.client.platform_version],
            "threads": pool_size() or case.threads,
            "flags": os.environ.get("XLA_FLAGS"),
            "settings": {name: value for name, value in os.environ.items() if name.startswith("JAX_")},
            "precision": case.matmul_precision or "highest",
            "versions": versions("jax", "jaxlib"),
        }
        entry = cache.obtain("xla", key, f"{case.model}, compiled for {device_name(device)}", build)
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
