"""Reading and writing the log, the CSV and the JSON of PyTorch's operator_benchmark.

All three pass through one form, the entry, which is a case in the tool's own words. It is a dict with these keys, of
which any may be missing: `framework`, `operator`, `name`, `mode`, `input`, `tag`, `backward`, `times` (a list, in
microseconds), `memory` (KiB) and `bandwidth` (GB/s). An entry from a CSV also has its `row`, and one from JSON a list
of its objects under `json`.
"""

FORMAT = "operator-benchmark"
MODE_BY_RUNTIME = {"torch": "Eager", "python": "Eager", "torch-jit": "JIT", "torch-compile": "Compile"}
#: This gives the entry's key for each column of the CSV.
KEY_BY_COLUMN = {
    "Benchmarking Framework": "framework",
    "Benchmarking Module Name": "operator",
    "Case Name": "name",
    "tag": "tag",
    "run_backward": "backward",
    "Execution Time": "times",
    "Peak Memory (KB)": "memory",
    "Memory Bandwidth (GB/s)": "bandwidth",
}
LOG_BANNER = ("# " + "-" * 40, "# PyTorch/Caffe2 Operator Micro-benchmarks", "# " + "-" * 40)
