"""IREE: a program is compiled ahead of time, and a timed worker holds only IREE's small runtime."""

from __future__ import annotations

import importlib.util
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from infermeter.core.exchange.cache import Cache
from infermeter.core.exchange.tensors import Tensor, read_tensors
from infermeter.core.spec.case import Case
from infermeter.core.spec.messages import Artifact
from infermeter.core.spec.setup import Setup
from infermeter.devices.cpu.threads import threads_named
from infermeter.devices.cuda.driver import describe_gpu, device_at_index, gpu_index
from infermeter.errors import Unsupported, install_line
from infermeter.runtimes.converters.aten.graph import private_copy, release_pages
from infermeter.runtimes.iree.constants import SCOPE, STACK_BYTES
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs, Program

IMPORTS = ("numpy", "iree.runtime")


def convert(case: Case, program: Program, cache: Cache) -> Artifact:
    lowers = "onnx" if isinstance(program.function, Path) else "jax"
    for package in ("iree", "iree.compiler", "iree.runtime", lowers):
        if importlib.util.find_spec(package) is None:
            extra = "onnx" if package == "onnx" else "iree"
            raise Unsupported(f"{package} is not installed: {install_line(extra)}")
    from infermeter.runtimes.iree import compiling as iree_compile

    return iree_compile.convert(case, program, cache)


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Runner:
    from iree import runtime

    data = artifact.data
    index = gpu_index(case.device)
    uuid = None if index is None else describe_gpu(index).uuid
    before = threads_named("iree-worker")
    device = _device(case, uuid)

    stored = {name: tensor for path in data["tensors"] for name, tensor in read_tensors(path).items()}
    parameters = runtime.ParameterIndex()
    for name in data["parameters"]:
        # On the CPU, IREE computes on this very buffer.
        parameters.add_buffer(name, (stored[name] if uuid else private_copy(stored[name])).data)
    instance = runtime.VmInstance()
    module = runtime.VmModule.mmap(instance, data["module"])
    provider = runtime.create_io_parameters_module(instance, parameters.create_provider(scope=SCOPE))
    # This runs the module's initialiser, which brings the weights to the device.
    context = runtime.VmContext(instance, [provider, runtime.create_hal_module(instance, device), module])
    fixed = [_place(device, stored[name].numpy()) for name in data["arguments"]]
    for name in [*data["parameters"], *data["arguments"]]:
        release_pages(stored[name])

    begin = time.perf_counter()
    placed = [_place(device, inputs[name]) for name in data["inputs"]]
    phases = {"input_transfer": time.perf_counter() - begin} if placed else {}
    function = module.lookup_function(data["function"])
    invoke, new_list, count = context.invoke, runtime.VmVariantList, len(data["outputs"])

    def call_with(placed: list[Any]) -> Callable[[], Any]:
        arguments = runtime.VmVariantList(len(fixed) + len(placed))
        for view in [*fixed, *placed]:
            arguments.push_ref(view)

        def call() -> Any:
            # The function has IREE's synchronous calling convention: it returns when the device has finished.
            results = new_list(count)
            invoke(function, arguments, results)
            return results

        return call

    def call_on(other: Inputs) -> Callable[[], Any]:
        if not placed:  # a JAX function's arrays are all among the fixed ones
            raise Unsupported("IREE takes --data for a torch module or an .onnx file. Use --runtime jax.")
        return call_with([_place(device, other[1][name]) for name in data["inputs"]])

    def to_host(results: Any) -> list[Any]:
        views = (results.get_as_object(i, runtime.HalBufferView) for i in range(count))
        return [_fetch(device, view, dtype) for view, dtype in zip(views, data["outputs"])]

    facts = {
        **artifact.setup.facts,
        "device": "cpu" if index is None else f"cuda:{index}",
        "threads": len(threads_named("iree-worker") - before) or case.threads,
        # IREE has no switch for TF32.
        "matmul_precision": "highest",
    }
    setup = Setup(facts=facts, phases=phases, weight_bytes=artifact.setup.weight_bytes)

    def device_peaks() -> dict[str, int]:
        allocator = device.allocator
        measured = index is not None and allocator.has_statistics
        return {"reserved": allocator.statistics["device_bytes_peak"]} if measured else {}

    return Runner(call_with(placed), setup, to_host, device=device_at_index(index, device_peaks), call_on=call_on)


def _device(case: Case, uuid: str | None) -> Any:
    from iree import runtime
    from iree.runtime import _binding

    # Without a caching allocator, each call asks the system for its working memory again.
    allocators = ["caching"]
    if uuid:
        return runtime.get_driver("cuda").create_device_by_uri(f"cuda://{uuid}", allocators)
    runtime.flags.parse_flags(
        f"--task_topology_group_count={case.threads}", f"--task_worker_stack_size={2 * STACK_BYTES}"
    )
    # A driver reads the flag as it is made, and `get_driver` would give one that was made earlier.
    return _binding.create_hal_driver("local-task").create_default_device(allocators)


def _place(device: Any, array: Any) -> Any:
    import numpy
    from iree import runtime
    from iree.runtime.dtypes import map_dtype_to_hal_element_type

    array = numpy.asarray(array, order="C")
    return device.allocator.allocate_buffer_copy(
        memory_type=runtime.MemoryType.DEVICE_LOCAL,
        allowed_usage=runtime.BufferUsage.DEFAULT,
        device=device,
        # Python's buffer protocol has no bfloat16.
        buffer=array.view(f"u{array.itemsize}"),
        element_type=map_dtype_to_hal_element_type(array.dtype),
    )


def _fetch(device: Any, view: Any, dtype: str) -> Any:
    """Read as bytes, and copied: a mapped array would not outlive its buffer."""
    from iree import runtime

    raw = runtime.HalBufferView(view.get_buffer(), [view.byte_length], runtime.HalElementType.UINT_8)
    data = runtime.DeviceArray(device, raw).to_host().copy()
    return Tensor(dtype, tuple(view.shape), memoryview(data)).numpy()
