"""A hand-written loop for each runtime, with nothing of infermeter's.

    python by_hand.py NAME FOLDER

For each line of input, a number of seconds, it times calls for that long and prints their median.
"""

import contextlib
import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import subjects

THREADS = len(os.sched_getaffinity(0))


def roberta(folder):
    import bare

    return bare.call


def eager(folder, compiled=False):
    import torch

    model, inputs = subjects.feed_forward()
    return partial(torch.compile(model) if compiled else model, *inputs)


def exported(folder):
    import numpy

    if not (file := folder / "model.onnx").exists():
        import torch

        torch.onnx.export(*subjects.feed_forward(), file, dynamo=True, input_names=["x"], verbose=False)
    return file, {"x": numpy.random.default_rng(0).standard_normal((128, 256), "float32")}


def onnxruntime_loop(folder):
    import onnxruntime

    file, inputs = exported(folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    return partial(onnxruntime.InferenceSession(file, options).run, None, inputs)


def openvino_loop(folder, bound=True):
    import openvino

    file, inputs = exported(folder)
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": THREADS}
    request = openvino.Core().compile_model(file, "CPU", settings).create_infer_request()
    if bound:
        request.set_tensor("x", openvino.Tensor(inputs["x"]))
        return partial(request.infer, share_outputs=True)
    return partial(request.infer, inputs, share_inputs=True, share_outputs=True)


def jax_loop(folder):
    import jax

    function, arguments = subjects.feed_forward_in_jax()
    jitted, arguments = jax.jit(function), jax.device_put(arguments)
    return lambda: jitted(*arguments).block_until_ready()


def iree_loop(folder):
    import iree.compiler
    import iree.runtime
    import jax

    function, arguments = subjects.feed_forward_in_jax()
    if not (file := folder / "model.vmfb").exists():
        flags = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=llvm-cpu"]
        flags += ["--iree-llvmcpu-target-cpu=host", "--iree-opt-level=O3"]
        file.write_bytes(iree.compiler.compile_str(jax.jit(function).lower(*arguments).as_text(), extra_args=flags))
    iree.runtime.flags.parse_flags(f"--task_topology_group_count={THREADS}")
    config = iree.runtime.Config("local-task")
    module = iree.runtime.load_vm_module(iree.runtime.VmModule.mmap(config.vm_instance, str(file)), config)
    return partial(module.main, *(iree.runtime.asdevicearray(config.device, a) for a in jax.tree.leaves(arguments)))


LOOPS = {
    "roberta": roberta,
    "torch": eager,
    "torch-compile": partial(eager, compiled=True),
    "onnxruntime": onnxruntime_loop,
    "openvino": openvino_loop,
    "openvino, inputs passed on each call": partial(openvino_loop, bound=False),
    "jax": jax_loop,
    "iree": iree_loop,
}


def serve(call):
    for line in sys.stdin:
        times = []
        call()
        while sum(times) < float(line):
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        print(statistics.median(times), flush=True)


if __name__ == "__main__":
    made = LOOPS[sys.argv[1]](Path(sys.argv[2]))
    with sys.modules["torch"].inference_mode() if "torch" in sys.modules else contextlib.nullcontext():
        serve(made)
