"""The CSV of ONNX Runtime's `benchmark_e2e.py`, which has one row for each batch size and prompt length."""

FORMAT = "ort-e2e"
#: These are our names for the times in a row, in the order of their columns.
PHASES = ("prefill", "sampling", "first_decode_step", "decode_step_first_half", "decode_step", "latency")
