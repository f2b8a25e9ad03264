"""Runs a program with IREE. It is compiled ahead of time, and a timed worker holds only IREE's small runtime."""

from __future__ import annotations

import importlib.util
import time
from collections.abc import Callable
from functools import partial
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
from infermeter.runtimes.iree.constants import PARAMETER_SCOPE, STACK_BYTES
from infermeter.runtimes.runner import Runner
from infermeter.sources.program import Inputs, Program

IMPORTS = ("numpy", "iree.runtime")
_WORKER_THREAD_NAME = "iree-worker"


def convert(case: Case, program: Program, cache: Cache) -> Artifact:
    """Check that IREE and the package that lowers this program are installed, and compile it into the cache."""
    lowering_package = "onnx" if isinstance(program.function, Path) else "jax"
    for package in ("iree", "iree.compiler", "iree.runtime", lowering_package):
        if importlib.util.find_spec(package) is None:
            extra = "onnx" if package == "onnx" else "iree"
            raise Unsupported(f"{package} is not installed: {install_line(extra)}")
    from infermeter.runtimes.iree.compiling import compile_program

    return compile_program(case, program, cache)


def load(case: Case, artifact: Artifact, inputs: dict[str, Any]) -> Runner:
    """Load the module that `convert` compiled onto the case's device, and return a runner that calls it on `inputs`."""
    data = artifact.data
    gpu = gpu_index(case.device)
    gpu_uuid = None if gpu is None else describe_gpu(gpu).uuid
    earlier_threads = threads_named(_WORKER_THREAD_NAME)
    device = _create_device(case, gpu_uuid)
    context, function, fixed_arguments = _load_module(data, device, on_gpu=bool(gpu_uuid))

    def send_inputs(arrays: dict[str, Any]) -> list[Any]:
        return [_to_device(device, arrays[name]) for name in data["inputs"]]

    started = time.perf_counter()
    input_buffers = send_inputs(inputs)
    phases = {"input_transfer": time.perf_counter() - started} if input_buffers else {}
    output_count = len(data["outputs"])

    def call_on(other_inputs: Inputs) -> Callable[[], Any]:
        """Put other inputs on the device, and return the call on them."""
        if not input_buffers:  # a JAX function's arrays are all among the fixed arguments
            raise Unsupported("IREE takes --data for a torch module or an .onnx file. Use --runtime jax.")
        _, arrays = other_inputs
        return _make_call(context, function, [*fixed_arguments, *send_inputs(arrays)], output_count)

    facts = {
        **artifact.setup.facts,
        "device": "cpu" if gpu is None else f"cuda:{gpu}",
        "threads": len(threads_named(_WORKER_THREAD_NAME) - earlier_threads) or case.threads,
        # IREE has no switch for TF32.
        "matmul_precision": "highest",
    }

    def peak_device_memory() -> dict[str, int]:
        """Return the most bytes that IREE has reserved on the GPU, if it runs on one and keeps count."""
        allocator = device.allocator
        if gpu is None or not allocator.has_statistics:
            return {}
        return {"reserved": allocator.statistics["device_bytes_peak"]}

    return Runner(
        call=_make_call(context, function, [*fixed_arguments, *input_buffers], output_count),
        setup=Setup(facts=facts, phases=phases, weight_bytes=artifact.setup.weight_bytes),
        to_host=partial(_results_to_host, device, data["outputs"]),
        device=device_at_index(gpu, peak_device_memory),
        call_on=call_on,
    )


def _create_device(case: Case, gpu_uuid: str | None) -> Any:
    """Return IREE's device for the GPU with this UUID, or for the CPU with the case's threads if there is none."""
    from iree import runtime
    from iree.runtime import _binding

    # Without a caching allocator, each call asks the system for its working memory again.
    allocators = ["caching"]
    if gpu_uuid:
        return runtime.get_driver("cuda").create_device_by_uri(f"cuda://{gpu_uuid}", allocators)
    runtime.flags.parse_flags(
        f"--task_topology_group_count={case.threads}", f"--task_worker_stack_size={2 * STACK_BYTES}"
    )
    # A driver reads the flag as it is made, and `get_driver` would give one that was made earlier.
    return _binding.create_hal_driver("local-task").create_default_device(allocators)


def _load_module(data: dict[str, Any], device: Any, on_gpu: bool) -> tuple[Any, Any, list[Any]]:
    """Load a compiled module and its weights onto a device.

    Return the VM context, the function to call, and the buffers of the arguments that are the same in every call.
    """
    from iree import runtime

    tensors = {name: tensor for path in data["tensors"] for name, tensor in read_tensors(path).items()}
    parameters = runtime.ParameterIndex()
    for name in data["parameters"]:
        # On the CPU, IREE computes on this very buffer.
        tensor = tensors[name] if on_gpu else private_copy(tensors[name])
        parameters.add_buffer(name, tensor.data)
    instance = runtime.VmInstance()
    module = runtime.VmModule.mmap(instance, data["module"])
    parameter_module = runtime.create_io_parameters_module(instance, parameters.create_provider(scope=PARAMETER_SCOPE))
    # This runs the module's initialiser, which brings the weights to the device.
    context = runtime.VmContext(instance, [parameter_module, runtime.create_hal_module(instance, device), module])
    fixed_arguments = [_to_device(device, tensors[name].numpy()) for name in data["arguments"]]
    for name in [*data["parameters"], *data["arguments"]]:
        release_pages(tensors[name])
    return context, module.lookup_function(data["function"]), fixed_arguments


def _make_call(context: Any, function: Any, buffers: list[Any], output_count: int) -> Callable[[], Any]:
    """Return the timed call of a compiled function on these argument buffers. It returns the list of its results."""
    from iree import runtime

    arguments = runtime.VmVariantList(len(buffers))
    for buffer in buffers:
        arguments.push_ref(buffer)
    # These are looked up here, so that the timed call need not.
    invoke = context.invoke
    new_list = runtime.VmVariantList

    def call() -> Any:
        # The function has IREE's synchronous calling convention: it returns when the device has finished.
        results = new_list(output_count)
        invoke(function, arguments, results)
        return results

    return call


def _to_device(device: Any, array: Any) -> Any:
    """Copy a NumPy array into a new buffer on an IREE device, and return the view of that buffer."""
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


def _results_to_host(device: Any, dtypes: list[str], results: Any) -> list[Any]:
    """Copy a call's results from an IREE device into NumPy arrays of these dtypes."""
    from iree import runtime

    arrays = []
    for position, dtype in enumerate(dtypes):
        view = results.get_as_object(position, runtime.HalBufferView)
        # The result is read as bytes, and copied, because a mapped array would not outlive its buffer.
        byte_view = runtime.HalBufferView(view.get_buffer(), [view.byte_length], runtime.HalElementType.UINT_8)
        result_bytes = runtime.DeviceArray(device, byte_view).to_host().copy()
        arrays.append(Tensor(dtype, tuple(view.shape), memoryview(result_bytes)).numpy())
    return arrays
