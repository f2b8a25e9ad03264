"""The options that put a local model or a server under load."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from infermeter.core.spec.load import MOST, limits_of, searched_load_option
from infermeter.core.spec.options import WORKER_SOURCES, option

if TYPE_CHECKING:
    from infermeter.core.spec.case import Case

#: The fewest arrivals in which a queue can build up.
ARRIVALS_FOR_A_QUEUE = 32
#: The sources that can be put under load.
_LOAD_SOURCES = (*WORKER_SOURCES, "url", "started")


@dataclass(frozen=True)
class LoadOptions:
    """The case options that say what load to apply, and which limits it must keep to."""

    rate: float | None = option(
        "rate",
        "Load: Poisson arrivals a second, or max for the most that keep to --limit.",
        "RATE",
        changes=("work",),
        sources=_LOAD_SOURCES,
    )
    concurrency: int | None = option(
        "streams",
        "Load: requests at once, or max. Default: a batch for each instance; on a server, 1.",
        "N",
        changes=("work",),
        sources=_LOAD_SOURCES,
    )
    limit: dict[str, float] = option(
        "statistics",
        "What the load must keep to, such as p95=50ms or ttft.p99=1s. Repeatable.",
        "[METRIC.]STATISTIC=TIME",
        sources=_LOAD_SOURCES,
    )


def wave_size(case: Case) -> int:
    """Return the fewest requests that put a server, or a model's instances, under the load that a case asks for."""
    if case.concurrency == MOST:
        streams = 1
    elif case.concurrency:
        streams = case.concurrency
    else:
        streams = (case.instances or 1) * (case.batch or 1)
    min_requests = ARRIVALS_FOR_A_QUEUE if case.rate else 1
    return max(min_requests, streams)


def load_options_error(case: Case) -> str | None:
    """Return what is wrong with a case's `--rate`, `--concurrency` or `--limit`, with the remedy; or None."""
    searched_option = searched_load_option(case.given())
    if searched_option and not case.limit:
        return f"--{searched_option} max needs a limit to keep to. Add one, such as --limit p95=100ms."
    if case.rate and case.concurrency == MOST:
        return "--concurrency max searches a closed load, which has no --rate. Leave one of them out."
    if case.instances or case.api == "embeddings":  # their answers are not streamed token by token
        for limit in limits_of(case.limit):
            if limit.metric != "latency":
                statistic = limit.name.partition(".")[2]
                return f"These answers come whole, and have no {limit.metric}. Write --limit {statistic}=TIME."
    return None
