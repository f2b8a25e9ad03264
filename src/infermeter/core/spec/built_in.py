"""The built-in runtimes and workloads. Each name is a folder whose `declaration.py` describes the part."""

#: Folders of `runtimes/`. Each declaration has a `RUNTIME`.
RUNTIME_FOLDERS = (
    "python",
    "torch",
    "torch_compile",
    "onnxruntime",
    "jax",
    "openvino",
    "iree",
)
#: Folders of `workloads/`. Each declaration has a `WORKLOAD`. The first of a command's workloads is its default.
WORKLOAD_FOLDERS = (
    "call",
    "train",
    "command",
    "queue",
    "pytest_suite",
    "generate",
    "serve",
    "layers",
    "op",
    "check",
)
#: The runtime whose options apply while a model's own is not known.
USUAL_RUNTIME = "torch"
