"""A section becomes a whole model's result, and a result for each of its rows."""

from __future__ import annotations

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from infermeter.core.spec.record import Error, Finding, Metric
from infermeter.core.text.digits import quantity
from infermeter.formats.deeppool import FORMAT
from infermeter.formats.reading.figures import out_of_order
from infermeter.formats.reading.imported import Imported

_KEY = re.compile(r"([A-Za-z_]\w*)(\{.*\})\[(\d{1,9})\](\[[-\d,\[\]]*\]|\d{1,18})")
_LIKE_A_KEY = re.compile(r"[A-Za-z_]\w{0,200}\{[\"}]")
_TOTAL = re.compile(r"(SUM\(avg\)|sum:)\s+(\S+)(\s+\S+)?", re.IGNORECASE)
_FIGURE = re.compile(r"-?\d{1,15}(?:[.,]\d{1,15})?(?:e[-+]?\d)?")
_LAYOUTS = {1: "C", 3: "D", 4: "A"}
_LONGEST_KEY = 4096
_NOTES = {
    "both": Finding(
        "includes_backward", "DeepPool times a training step: each time is forward plus backward, and not a latency."
    ),
    "A": Finding(
        "not_percentiles",
        "Its percentiles are differences of those of running totals, so only the mean belongs to the layer.",
    ),
    "replayed": Finding(
        "single_sample", "Each layer's graph was replayed alone, so there is no spread and no launch cost."
    ),
}


@dataclass
class _Section:
    direction: str
    #: Comments and the header, as they stood above it; and its total's line.
    above: list[str] = field(default_factory=list)
    total: list[str] = field(default_factory=list)
    #: The line's number, the key, and the figures as they were spelt.
    rows: list[tuple[int, re.Match[str], list[str]]] = field(default_factory=list)


def _sections(text: str, taken: set[int], into: Imported) -> list[_Section]:
    """It adds the lines that it accounts for to `taken`."""
    sections, lines = [_Section("both")], text.split("\n")
    for into.line, line in enumerate(map(str.strip, lines), 1):
        words, here = line.split(), sections[-1]
        key = _KEY.fullmatch(words[0]) if words and len(words[0]) < _LONGEST_KEY else None
        total = _TOTAL.fullmatch(line) if here.rows and not here.total else None
        figures = [word.replace(",", ".") for word in words[1:]]
        usual = len(here.rows[-1][2]) if here.rows and not here.total else None
        is_ours = key or total or _LIKE_A_KEY.match(line)
        if is_ours or line.lower().startswith("#config"):
            taken.add(into.line)
        if is_ours and into.line == len(lines) and _is_cut(figures, usual, here, total):
            into.warn("truncated", "the last line is cut short, and was left out. Restore the rest of the file.")
        elif key and len(figures) in _LAYOUTS and all(map(_FIGURE.fullmatch, figures)):
            if here.total or (here.rows and (here.rows[0][1][3] != key[3] or usual != len(figures))):
                sections.append(here := _Section(here.direction))
            here.rows.append((into.line, key, figures))
        elif total:
            here.total = [words[0], *figures]
        elif is_ours:
            into.warn("skipped", "this row is not a key and 1, 3 or 4 numbers, and was skipped. Mend it.")
        elif line.startswith("#"):
            if here.total or (here.rows and line.lower().startswith("#config")):
                sections.append(here := _Section(here.direction))
            here.above.append(" ".join(words) if line.lower().startswith("#config") else line)
            if found := re.match(r"#\s*forward[ -](only|and backward)", line, re.IGNORECASE):
                here.direction = "forward" if found[1].lower() == "only" else "both"
    return sections


def _is_cut(figures: list[str], usual: int | None, section: _Section, total: Any) -> bool:
    """Of a line without a line end."""
    if not figures or (not total and len(figures) != (usual or len(figures))):
        return True
    if len(figures) == 3:  # whole microseconds, which add up to the first figure
        numbers = [float(each) if _FIGURE.fullmatch(each) else 0.0 for each in figures]
        return abs(numbers[0] * 1e3 - numbers[1] - numbers[2]) > 8
    return len(figures[0 if total else -1].partition(".")[2]) < (2 if total and total[1] == "sum:" else 3)


def _layers(section: _Section) -> tuple[tuple[str, ...], ...]:
    """What makes it one model at any batch. The same layers on a larger image are another."""
    return tuple(key.group(1, 2, 4) for _, key, _ in section.rows)


def read_text(text: str, into: Imported) -> set[int]:
    taken: set[int] = set()
    if not re.search(r"\}\[\d{1,9}\][\[\d]", text):
        return taken
    found = _sections(text, taken, into)
    sections = [section for section in found if section.rows]
    models: dict[Any, int] = {}
    for section in sections:
        layers = _layers(section)
        whole = next((each for each in models if not section.total and each[: len(layers)] == layers), layers)
        models.setdefault(whole, len(models) + 1)
        models[layers] = models[whole]
    are_several = len(set(models.values())) > 1
    for section in sections:
        into.run(FORMAT, envelope={"below": found[-1].above} if not found[-1].rows and found[-1].above else None)
        _add(section, f"model {models[_layers(section)]}" if are_several else None, into)
    return taken


def _layout(section: _Section) -> str:
    rows = [figures for _, _, figures in section.rows]
    headed = any(line.lower().startswith("#config") for line in section.above)
    return (
        "B"
        if len(rows[0]) == 4 and not headed and all(len(set(each)) == 1 for each in rows)
        else _LAYOUTS[len(rows[0])]
    )


def _add(section: _Section, model: str | None, into: Imported) -> None:
    layout, batch, ours = _layout(section), int(section.rows[0][1][3]), any("forward" in each for each in section.above)
    case = {"model": model, "batch": batch, "direction": section.direction}
    name, into.line = f"{model or 'profile'} batch={batch}", section.rows[-1][0]
    added = sum(float(figures[0]) for _, _, figures in section.rows) / 1e3
    findings = [_NOTES["both"]] if section.direction == "both" else []
    findings += [] if ours else [_NOTES["A" if layout == "A" else "replayed"]]
    total = into.metric(section.total[1] if section.total else None, "s", 1e-3, "the total", statistic="sum of means")
    if not section.total:
        into.warn("truncated", f"the section of batch {batch} has no total, so rows may be missing. Restore them.")
        total = Metric(None, "s", "the section has no total")
    elif total.value and abs(total.value - added) > 1e-5 + 5e-7 * len(section.rows):
        told = f"The total is {quantity(total.value, 's', 5)}, but the rows add up to {quantity(added, 's', 5)}."
        findings.append(Finding("disagrees", f"{told} Check for rows that were lost or edited."))
    entry = {"layout": layout, "above": section.above, "total": section.total}
    whole = into.add("model", name, case, entry, metrics={"latency": total}, findings=findings, rows=len(section.rows))
    seen: Counter[str] = Counter()
    for into.line, key, figures in section.rows:
        seen[key[1]] += 1
        path, (metrics, doubts) = f"{key[1]}#{seen[key[1]]}", _metrics(layout, figures, ours, into)
        metrics["share"] = into.metric(float(figures[0]) / 1e3 / added if added > 0 else None, "")
        setup: dict[str, Any] = {"type": key[1]}
        with suppress(ValueError, RecursionError):
            dims = json.loads(key[4])
            setup["input_shapes"] = [[batch, *(dims if isinstance(dims, list) else [dims])]]
            setup["arguments"] = (
                json.loads(key[2], parse_constant=str) if key[2].count("[") < 50 > key[2].count("{") else key[2]
            )
        more: dict[str, Any] = {"metrics": metrics, "findings": doubts, "setup": setup, "parent": whole.id}
        if metrics["latency"].value is None:  # too short for three decimals, which is no failure
            more.update(status="skipped", error=Error("unsupported", f"The file gives {figures[0]} ms for it."))
        into.add("layer", f"{name} {path}", {**case, "layer": path}, {"key": key[0], "figures": figures}, **more)


def _metrics(layout: str, figures: list[str], ours: bool, into: Imported) -> tuple[dict[str, Metric], list[Finding]]:
    latency = into.metric(figures[0], "s", 1e-3, statistic="mean")
    latency = replace(latency, mean=latency.value)
    if layout == "D":
        names = ("forward_latency", "backward_latency")
        parts = {name: into.metric(each, "s", 1e-6, statistic="mean") for name, each in zip(names, figures[1:])}
        return {"latency": latency, **parts}, []
    if layout != "A":
        return {"latency": latency}, []
    tails: dict[str, Any] = {name: float(each) / 1e3 for name, each in zip(("p50", "p90", "p99"), figures[1:])}
    doubts = out_of_order({name: tails[name] for name in ("p90", "p99")}, "a layer")
    return {"latency": replace(latency, unsupported=None if ours else list(tails), **tails)}, doubts
