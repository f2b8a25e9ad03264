"""Splits a record into chapters: the sets of results that are shown together, each with tables of its own."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from infermeter.core.spec.record import Bisection, Record, Result, Run, Tuning
from infermeter.core.text.digits import option_value_text


def split_into_chapters(record: Record) -> list[Record]:
    """Return a record for each search, and one for each set of runs that have the same model and candidates."""
    if record.tunings or record.bisections:
        rest = replace(without_searches(record), tunings=[], bisections=[])
        other_chapters = split_into_chapters(rest) if rest.results else []
        return [*_search_chapters(record), *other_chapters]
    if any(comparison.method == "saved" for comparison in record.comparisons):
        return [record]

    runs = {run.id: run for run in record.runs}
    result_sets = _results_by_question(record, runs)
    if len(result_sets) < 2:
        return [record]
    chapters = []
    for results in result_sets:
        run_ids = dict.fromkeys(result.run for result in results)
        chapters.append(Record([runs[run_id] for run_id in run_ids if run_id in runs], results))
    chapter_by_result = {result.id: chapter for chapter in chapters for result in chapter.results}
    for comparison in record.comparisons:
        if comparison.candidate in chapter_by_result:
            chapter_by_result[comparison.candidate].comparisons.append(comparison)
    return chapters


def _results_by_question(record: Record, runs: dict[str, Run]) -> list[list[Result]]:
    """Group the results of runs that have the same subject, file format and candidates."""
    results_by_run: dict[str | None, list[Result]] = {}
    for result in record.results:
        results_by_run.setdefault(result.run, []).append(result)
    results_by_question: dict[object, list[Result]] = {}
    for run_id, results in results_by_run.items():
        source = (runs[run_id].source or {}) if run_id in runs else {}
        changes = frozenset(result.change for result in results)
        question = (option_value_text(_subject(results, source)), source.get("format"), changes)
        results_by_question.setdefault(question, []).extend(results)
    return list(results_by_question.values())


def _subject(results: list[Result], source: dict[str, object]) -> object:
    """Return what one run is about: its model, or else the other tool's file that it was read from.

    Operators without a model have no subject, so that those of several files share a chapter.
    """
    model = results[0].case.get("model")
    is_file_of_several_models = bool(source) and any(result.case.get("model") != model for result in results)
    if model and not is_file_of_several_models:
        return model
    if results[0].kind == "operator":
        return False
    return source.get("file")


def _search_chapters(record: Record) -> list[Record]:
    """Return a record for each `tune` and `bisect`, with its steps. A resumed search appears as it last ended."""
    searches: list[Bisection | Tuning] = [*record.bisections, *record.tunings]
    latest_by_first_run = {tuple(search.runs[:1]): search for search in searches}
    chapters = []
    for search in latest_by_first_run.values():
        steps = _only_runs(record, set(search.runs))
        if isinstance(search, Tuning):
            chapters.append(replace(steps, tunings=[search]))
        else:
            chapters.append(replace(steps, bisections=[search]))
    return chapters


def _only_runs(record: Record, run_ids: Collection[str | None]) -> Record:
    """Return a record that holds only these runs, with their results and comparisons."""
    results = [result for result in record.results if result.run in run_ids]
    result_ids = {result.id for result in results}
    return Record(
        runs=[run for run in record.runs if run.id in run_ids],
        results=results,
        comparisons=[comparison for comparison in record.comparisons if comparison.candidate in result_ids],
    )


def without_searches(record: Record) -> Record:
    """Return the record without the runs that were steps of `tune` or `bisect`."""
    searches: list[Bisection | Tuning] = [*record.bisections, *record.tunings]
    step_ids = {run_id for search in searches for run_id in search.runs}
    if not step_ids:
        return record
    all_ids = {run.id for run in record.runs} | {result.run for result in record.results}
    return replace(_only_runs(record, all_ids - step_ids), findings=record.findings)


def deciding_step(search: Record) -> Record:
    """Return the run of a search that its answer rests on: for `tune` the winner's, and otherwise the last one."""
    if not search.results:
        return Record()
    winner_id = search.tuning.winner if search.tuning else None
    deciding_result = next((result for result in search.results if result.id == winner_id), search.results[-1])
    return _only_runs(search, {deciding_result.run})


def top_level_results(record: Record) -> Record:
    """Return the record without the rows of layers, and without the cases that were skipped."""
    results = [result for result in record.results if not result.parent and result.status != "skipped"]
    return replace(record, results=results)
