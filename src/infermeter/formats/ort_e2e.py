"""The CSV of ONNX Runtime's `benchmark_e2e.py`: one row for each batch size and prompt length."""

from __future__ import annotations

import csv
import io

from infermeter.case import DEFAULT_NEW_TOKENS, Case
from infermeter.errors import UsageError
from infermeter.record import Record, Result

# In the order of their columns.
_MEANS = ("prefill", "sampling", "first_decode_step", "decode_step_first_half", "decode_step", "latency")


def header(length: int) -> list[str]:
    pairs = ["Prompt Processing {} ({})", "Sampling {} ({})", "First Token Generated {} ({})"]
    pairs += [f"Average {{}} of First {count} Tokens Generated ({{}})" for count in (length // 2, length)]
    columns = [pair.format(*what) for pair in pairs for what in (("Latency", "ms"), ("Throughput", "tps"))]
    return ["Batch Size", "Prompt Length", *columns, "Wall-Clock Latency (s)", "Wall-Clock Throughput (tps)"]


def _row(result: Result) -> list[float]:
    """The last rate counts prompt tokens too, as the script's does."""
    batch, prompt, length = (result.case[name] for name in ("batch", "prompt_tokens", "new_tokens"))
    prefill, *steps, whole = (result.metrics[name].mean or 0.0 for name in _MEANS)
    cells = [cell for seconds in steps for cell in (seconds * 1e3, batch / seconds)]
    return [batch, prompt, prefill * 1e3, batch * prompt / prefill, *cells, whole, batch * (prompt + length) / whole]


def _fits(result: Result) -> bool:
    timed = all(name in result.metrics and result.metrics[name].mean for name in _MEANS)
    return timed and {"batch", "prompt_tokens", "new_tokens"} <= result.case.keys()


def losses(record: Record) -> list[str]:
    """What a reader of the file must be told."""
    told = [f"{result.name} has no row: {_why_not(result)}." for result in record.results if not _fits(result)]
    sizes = [(result.case["batch"], result.case["prompt_tokens"]) for result in record.results if _fits(result)]
    if len(set(sizes)) < len(sizes):
        names = ", ".join(dict.fromkeys(result.change or "baseline" for result in record.results))
        told.append(f"No column tells rows of one size apart. They are in the order measured ({names}).")
    return told


def _why_not(result: Result) -> str:
    return f"it {result.status}" if result.status == "failed" else "the format needs a local generation from a prompt"


def _only(lengths: set[int]) -> int:
    if len(lengths) != 1:
        found = f"these have {', '.join(map(str, sorted(lengths)))} new tokens" if lengths else "there is none here"
        raise UsageError(f"ort-e2e holds local generations of one length, and {found}. Use --format csv.")
    return lengths.pop()


def check(cases: list[Case]) -> None:
    _only({case.new_tokens or DEFAULT_NEW_TOKENS for case in cases if case.workload == "generate"})


def write(record: Record) -> str:
    # A case that failed early may not have learnt its length.
    known = {result.case["new_tokens"] for result in record.results if "new_tokens" in result.case}
    length = _only(known or {DEFAULT_NEW_TOKENS for result in record.results if result.error})
    rows = sorted((_row(result) for result in record.results if _fits(result)), key=lambda row: row[0])
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header(length), *rows])
    return text.getvalue()
