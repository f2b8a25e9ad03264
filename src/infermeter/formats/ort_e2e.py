"""The CSV of ONNX Runtime's `benchmark_e2e.py`: one row for each batch size and prompt length."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from infermeter.core.spec.case import DEFAULT_NEW_TOKENS, Case
from infermeter.core.spec.record import Error, Finding, Metric, Record, Result
from infermeter.errors import UsageError
from infermeter.formats.csv import as_csv
from infermeter.formats.optimum.flat import typed
from infermeter.formats.reading.cases import Fields, with_unknown
from infermeter.formats.reading.imported import Imported, as_object, dtype_named, entry_of, known
from infermeter.formats.reading.tables import Table

FORMAT = "ort-e2e"
HEADER = re.compile(r"first (\d{1,9}) tokens generated", re.IGNORECASE)
_ENGINES = {"pytorch-eager": "torch", "pytorch-compile": "torch-compile", "ort": "onnxruntime"}
_OF_THE_CASE = ("engine", "batch size", "prompt length")
_ONE_GENERATION = Finding(
    "single_sample",
    "All but the prefill is from one generation without warm-up. The file's first token is the first decode step, "
    "and its wall-clock throughput counts prompt tokens.",
)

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


def _as_read(result: Result) -> dict[str, Any]:
    """The row of a CSV that had all the columns."""
    entry, length = as_object(entry_of(result, FORMAT)), result.case.get("new_tokens")
    whole = type(length) is int and {name.lower() for name in header(length)} <= {name.lower() for name in entry}
    return entry if whole else {}


def _fits(result: Result) -> bool:
    if _as_read(result):
        return True
    timed = all(name in result.metrics and result.metrics[name].mean for name in _MEANS)
    return timed and {"batch", "prompt_tokens", "new_tokens"} <= result.case.keys()


def losses(record: Record, name: str) -> list[str]:
    """What a reader of the file must be told."""
    told = [f"{result.name} has no row: {_why_not(result)}." for result in record.results if not _fits(result)]
    sizes = [
        (result.case["batch"], result.case["prompt_tokens"])
        for result in record.results
        if _fits(result) and not result.source
    ]
    if len(set(sizes)) < len(sizes):
        names = ", ".join(dict.fromkeys(result.change or "baseline" for result in record.results))
        told.append(f"No column tells rows of one size apart. They are in the order measured ({names}).")
    return told


def _why_not(result: Result) -> str:
    return f"it {result.status}" if result.status == "failed" else "the format needs every phase of a local generation"


def _only(lengths: set[int]) -> int:
    if len(lengths) != 1:
        found = f"these have {', '.join(map(str, sorted(lengths)))} new tokens" if lengths else "there is none here"
        raise UsageError(f"ort-e2e holds local generations of one length, and {found}. Use --format csv.")
    return lengths.pop()


def check(cases: list[Case]) -> None:
    _only({case.new_tokens or DEFAULT_NEW_TOKENS for case in cases if case.workload == "generate"})


def write(record: Record) -> str:
    # A case that failed early may not have learnt its length.
    told = {result.case["new_tokens"] for result in record.results if result.case.get("new_tokens")}
    length = _only(told or {DEFAULT_NEW_TOKENS for result in record.results if result.error})
    fitting = sorted(filter(_fits, record.results), key=lambda result: 0 if result.source else result.case["batch"])
    names = {name.lower(): name for name in header(length)}
    read = ({names.get(key.lower(), key): cell for key, cell in _as_read(result).items()} for result in fitting)
    return as_csv(
        [row or dict(zip(header(length), _row(result))) for result, row in zip(fitting, read)], header(length)
    )


def is_header(names: list[str]) -> bool:
    return "batch size" in names


def read_table(table: Table, into: Imported) -> None:
    """The CSV; or a published table, whose heading names the model, its precision and the device."""
    names = [" ".join(name.lower().split()) for name in table.header]
    lengths = sorted({int(found[1]) for name in names if (found := HEADER.search(name))})
    if not lengths or "batch size" not in names:  # an open quote has joined the names
        return
    columns = {name: _column(name, lengths) for name in names}
    titled = re.fullmatch(r"(.{1,200}?) (FP\d\d|BF16|INT\d) (\w+)\b(.*)", table.heading, re.IGNORECASE)
    into.run(FORMAT)
    for cells, plain in table.records(into):
        case = {
            "model": titled[1] if titled else table.heading or None,
            "runtime": _ENGINES.get(plain.get("engine", "").lower(), plain.get("engine")),
            "device": titled and titled[3].lower(),
            "dtype": titled and dtype_named(titled[2]),
            "batch": into.whole(plain["batch size"], "the batch size"),
            "prompt_tokens": into.whole(plain.get("prompt length"), "the prompt length"),
            "new_tokens": lengths[-1],
        }
        words = (case["model"], case["runtime"], f"batch={case['batch']} prompt_tokens={case['prompt_tokens']}")
        name, told = " ".join(map(str, filter(None, words))), {columns[key]: each for key, each in plain.items()}
        rest = {key: typed(key, cell) for key, cell in plain.items() if not columns[key][1] and key not in _OF_THE_CASE}
        fields = with_unknown(rest, Fields({"hardware": titled and titled[4].strip(" ()")}))
        if any(cell.upper() == "OOM" for cell in plain.values()):
            into.add("model", name, case, cells, fields, error=Error("out_of_memory", "the table says OOM"))
        else:
            into.add("model", name, case, cells, fields, **_figures(told, case, into))


def _column(name: str, lengths: list[int]) -> tuple[str, str]:
    """What is timed, and whether this is its latency or its throughput."""
    steps = re.search(r"first (\d{1,9}) tokens", name)
    starts = {"prompt": "prefill", "sampling": "sampling", "first token": "first_decode_step", "wall": "latency"}
    what = next((ours for start, ours in starts.items() if name.startswith(start)), "")
    if steps:
        what = "decode_step" if int(steps[1]) == lengths[-1] else "decode_step_first_half"
    return what, "rate" if "throughput" in name else "time" if "latency" in name else ""


def _figures(told: dict[tuple[str, str], str], case: dict[str, Any], into: Imported) -> dict[str, Any]:
    metrics, findings = {}, [_ONE_GENERATION]
    for name in _MEANS:
        found = into.metric(told.get((name, "time")), "s", 1.0 if name == "latency" else 1e-3, name, statistic="mean")
        metrics[name] = replace(found, mean=found.value, count=1 if name == "latency" and found.value else None)
    batch, prompt = case["batch"] or 0, case["prompt_tokens"] or 0
    volumes = {"prefill": batch * prompt, "decode_step": batch, "latency": batch * (prompt + case["new_tokens"])}
    for (name, volume), ours in zip(volumes.items(), ("prefill_throughput", "decode_throughput", "total_throughput")):
        rate = metrics[ours] = into.metric(told.get((name, "rate")), "tokens/s", what=ours, statistic="mean")
        if volume and rate.value and abs(rate.value * (metrics[name].value or volume / rate.value) / volume - 1) > 0.02:
            findings[1:] = [
                Finding("disagrees", f"Its {ours} does not follow from its time. One of them is miscopied.")
            ]
    first = [metrics[name].value or 0.0 for name in ("prefill", "sampling")]
    metrics["ttft"] = Metric(None, "s", "the file's first token is the first decode step, without the prompt")
    if all(first):
        metrics["ttft"] = Metric(sum(first), "s", statistic="mean", mean=sum(first), basis="estimated")
    return {"metrics": known(metrics), "findings": findings}
