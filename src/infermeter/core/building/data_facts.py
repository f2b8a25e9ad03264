"""Describes a side's real inputs for the record: their number and lengths, and findings such as heavy padding."""

from __future__ import annotations

from typing import Any

from infermeter.core.spec.case import Case
from infermeter.core.spec.quality import DATA, DURATIONS, LEAST_IN_A_CLASS, LENGTHS, TYPICAL
from infermeter.core.spec.setup import Setup
from infermeter.core.text.digits import rough_percent
from infermeter.data.batches import Batches
from infermeter.data.store import Store

#: A larger share of padding than this is a finding.
_MAX_PADDING_SHARE = 0.25


def describe_data(case: Case, batches: Batches) -> Setup:
    """Return the facts, readings and findings that describe a case's real inputs."""
    index = batches.index
    layout = batches.layout
    facts: dict[str, Any] = {DATA: _summary(batches)}
    if any(index.durations):
        facts[DURATIONS] = [round(sum(index.durations[row] for row in rows), 4) for rows in batches.timed]
    elif min(index.lengths) < max(index.lengths):
        facts[LENGTHS] = [batches.longest(rows) for rows in batches.timed]
    setup = Setup(facts)

    if layout.kind != "unknown":
        setup.readings["preprocess"] = index.seconds * batches.batching.batch
    if index.cut:
        if layout.unit == "tokens":
            limit = f"{layout.limit} tokens. --seq sets that length."
        else:
            limit = "what the model takes."
        setup.findings["inputs_cut"] = f"{index.cut} of {batches.store.input_count} inputs were cut to {limit}"
    if case.workload == "generate":
        return setup
    # Under load, a batch is whatever has arrived, so the planned batches say nothing about its padding.
    if not case.rate and not case.concurrency:
        _add_padding(setup, batches)
    if layout.kind == "speech" and "decoder_input_ids" in index.names and not case.generate_arg:
        setup.findings["one_pass"] = (
            "This times one forward pass, and a transcription takes a decoder step for each token. "
            "For its real-time factor, use infermeter generate."
        )
    return setup


def _summary(batches: Batches) -> dict[str, Any]:
    """Return what the record stores about the data: its size, kind and hash, its typical shapes and its lengths."""
    index = batches.index
    batching = batches.batching
    summary: dict[str, Any] = {
        "rows": index.total,
        "inputs": batches.store.input_count,
        "labelled": index.labelled,
        "kind": batches.layout.kind,
        "digest": index.digest,
    }
    if index.columns:
        summary["columns"] = index.columns
        summary["unused_columns"] = index.unused_columns
    if index.metric:
        summary["metric"] = index.metric
    if len(batches.store) > batches.store.input_count:
        summary["pieces"] = len(batches.store)
    class_sizes = [row_count for _, _, row_count in index.labels.values() if row_count >= LEAST_IN_A_CLASS]
    if class_sizes:
        summary["rarest_class"] = min(class_sizes)
    summary[TYPICAL] = batches.shapes(batches.typical())
    if batches.layout.unit == "tokens":
        lengths = sorted(index.lengths)
        summary["tokens"] = [lengths[0], lengths[len(lengths) // 2], lengths[-1]]
    if batching.calibration:
        first_rows = Store(batching.calibration).index.first_rows
        calibration_count = sum(row >= batching.calibrates_from for row in first_rows)
        summary["calibration_inputs"] = calibration_count
        summary["set_aside"] = calibration_count if batching.calibration == batching.store else 0
    return summary


def _add_padding(setup: Setup, batches: Batches) -> None:
    """Add the timed batches' share of padding to a setup, with a finding if it is large and can be reduced."""
    share = batches.padding_share()
    if not share:
        return
    setup.readings["padding_share"] = share
    if share <= _MAX_PADDING_SHARE:
        return
    if batches.batching.multiple != 1:
        remedy = "Each distinct length would be compiled; --pad-to sets the step."
    elif not batches.batching.sort:
        remedy = "Try --sort-by-length."
    else:
        return
    setup.findings["much_padding"] = f"{rough_percent(share)} of the positions in these batches are padding. {remedy}"
