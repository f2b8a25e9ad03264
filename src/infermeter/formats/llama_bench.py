"""llama.cpp's `llama-bench`, as JSON, JSON lines, CSV or Markdown. Its times leave out tokenising and sampling."""

from __future__ import annotations

import re
from dataclasses import replace
from typing import Any

from infermeter.core.spec.record import Finding, Metric
from infermeter.formats.optimum.flat import typed
from infermeter.formats.reading.cases import Fields, is_no_setting, with_unknown
from infermeter.formats.reading.figures import if_single, timing
from infermeter.formats.reading.imported import Imported, as_text, blocks, known, machine, moment
from infermeter.formats.reading.tables import Table

FORMAT = "llama-bench"
HEADER = re.compile(r"\bavg_ts\b|\bt/s\b", re.IGNORECASE)
_NO_SETTING = re.compile(
    r"build_.*|.pu_info|model.*|n_prompt|n_gen|n_depth|n_threads|threads|test|test_time|avg_.*|stddev_.*|samples_.*"
    r"|size|params|t/s"
)
_TEST = re.compile(r"(?:pp ?(\d{1,9}))?\+?(?:tg ?(\d{1,9}))?(?: *@ *d(\d{1,9}))?", re.IGNORECASE)
_ROW = re.compile(r"\|\s*(?:pp|tg) ?\d", re.IGNORECASE)
_DEVICE = re.compile(r"(?:\bDevice \d+: |ggml_vulkan: \d+ = )([^,|\n]{1,100})[,|]")
_BUILD = re.compile(r"\bbuild: ([0-9a-f]{6,40}) \((\d+)\)")
_SPREAD = re.compile(r"\s*(?:\+/-|t(?:ok|okens)?/s|tps|[^\dA-Za-z.,'\s]+)\s*")


def read_json(value: dict[str, Any], into: Imported) -> bool:
    if is_ours := {"n_prompt", "n_gen", "avg_ts"} <= value.keys():
        _add(value, value, into)
    return is_ours


def is_header(names: list[str]) -> bool:
    return {"test", "t/s"} <= {*names} or ("avg_ts" in names and bool({"n_prompt", "n_gen"} & {*names}))


def _printed_beside(table: Table) -> dict[str, Any]:
    """Markdown has no column for the GPUs or the build. Those are printed before the first row and after the last."""
    before, (head, *rows) = _ROW.split(table.around[0])[-1], _ROW.split(table.around[1])
    cards = [name.strip() for name in _DEVICE.findall(before + head)]
    build = _BUILD.search(rows[-1]) if rows else None
    return {
        **({"gpu_info": ", ".join(cards)} if cards else {}),
        **({"build_commit": build[1], "build_number": build[2]} if build else {}),
    }


def _with_a_point(rate: str) -> str:
    """What may have a decimal comma or thousands, as `1,234` may, is left to be refused."""
    if re.fullmatch(r"\d{1,3}(?:[,' ]\d{3})+\.\d+", rate):
        return re.sub(r"[,' ]", "", rate)
    return re.sub(r"[. ]", "", rate).replace(",", ".") if re.fullmatch(r"[\d. ]+,\d\d?", rate) else rate


def read_table(table: Table, into: Imported) -> None:
    beside = _printed_beside(table)
    for cells, plain in table.records(into):
        told = {**beside, **{key: typed(key, cell) for key, cell in plain.items()}}
        if "t/s" in told:
            test, rates = _TEST.fullmatch(plain.get("test", "")), _SPREAD.split(plain["t/s"].replace("*", ""))
            if not test or not test[0]:
                into.warn("skipped", "this row's test is neither ppN nor tgN, and it was skipped. Mend it.")
                continue
            told.update(zip(("n_prompt", "n_gen", "n_depth"), (int(each or 0) for each in test.groups())))
            told.update(zip(("avg_ts", "stddev_ts"), map(_with_a_point, rates)))
        _add(told, cells, into)


def _add(told: dict[str, Any], entry: Any, into: Imported) -> None:
    revision = " ".join(str(told[key]) for key in ("build_number", "build_commit") if told.get(key))
    build = {"llama.cpp": revision} if revision else None
    into.run(
        FORMAT,
        machine(told.get("cpu_info"), None, [told.get("gpu_info")], build),
        started=moment(told.get("test_time")),
    )
    prompt, new, depth = (into.whole(told.get(key), key) or 0 for key in ("n_prompt", "n_gen", "n_depth"))
    settings = {key: value for key, value in told.items() if not _NO_SETTING.fullmatch(key) and as_text(value)}
    remarks = {key: settings.pop(key) for key in list(settings) if is_no_setting(key)}
    model = as_text(told.get("model_type") or told.get("model"))
    if "?B" in str(model):  # the name says nothing of its size, so two files' models could pass for one
        count = into.number(told.get("model_n_params"), "model_n_params")
        settings["params"] = f"{count / 1e9:.2f} B" if count else told.get("params")
    case = {
        "model": model,
        "runtime": "llama.cpp",
        "threads": into.whole(told.get("n_threads") or told.get("threads")),
        "prompt_tokens": prompt,
        "new_tokens": new,
        "context_depth": depth or None,
        "params": {key: int(value) if isinstance(value, bool) else value for key, value in settings.items()},
    }
    findings: list[Finding] = []
    values, rate = into.samples(told.get("samples_ns"), 1e-9), into.metric(told.get("avg_ts"), "tokens/s", what="t/s")
    rate = replace(rate, statistic="mean", mean=rate.value, stdev=into.number(told.get("stddev_ts")))
    # The file's deviation overflows on tests of some seconds, so without samples it is not taken.
    stated = {"mean": told.get("avg_ns"), "stdev": told.get("stddev_ns") if values else None}
    latency = timing(into, findings, "the test", 1e-9, values, **stated)
    if not latency.value and rate.value and prompt + new:
        latency = Metric((prompt + new) / rate.value, "s", statistic="tokens over the mean rate")
    metrics = {"latency": latency, "weight_memory": into.metric(told.get("model_size"), "B")}
    if prompt and new:
        metrics["total_throughput"] = rate
    elif prompt:
        metrics.update(prefill=latency, prefill_throughput=rate)
    elif new:
        step = into.metric(latency.value and latency.value / new, "s", statistic=latency.statistic)
        metrics.update(decode_step=replace(step, mean=latency.mean and latency.mean / new), decode_throughput=rate)
    test = "+".join(f"{word}{count}" for word, count in (("pp", prompt), ("tg", new)) if count) + (
        f" @ d{depth}" if depth else ""
    )
    more = {"metrics": known(metrics), "findings": findings + if_single(latency), "samples": blocks(values)}
    into.add("model", f"{case['model']} {test}", case, entry, with_unknown(remarks, _of_the_model(told)), **more)


def _of_the_model(told: dict[str, Any]) -> Fields:
    """Two models can have one name."""
    named = {key: value for key, value in told.items() if key.startswith("model_") or key in ("size", "params")}
    file = re.split(r"[/\\]", str(named.pop("model_filename", "")))[-1]
    return Fields({**named, "model_filename": file}, {"model_path": told.get("model_filename")})
