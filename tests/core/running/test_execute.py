"""One way to carry out a plan, behind every front door."""

import json
import time
from dataclasses import replace

import pytest
from command import QUICK

import infermeter
from infermeter.core.planning.plan import make_plan
from infermeter.core.processes.pool import open_pool
from infermeter.core.running.execution import execute
from infermeter.sources.program import Program

EFFORT = {"iterations": 10, "warmup": 1}


def test_plans_share_warm_fork_servers_and_one_error_rate(folder):
    with open_pool(60) as pool:
        plans = [make_plan("f.py:nap", EFFORT, [f"set=ms={ms}"]) for ms in (2, 3)]
        whole, part = (
            execute(replace(plan, error_share=share), pool=pool).record for plan, share in zip(plans, (1, 0.25))
        )
    assert len({result.setup["server"] for result in (*whole.results, *part.results)}) == 1
    assert part.comparisons[0].alpha == pytest.approx(whole.comparisons[0].alpha / 4)


@pytest.mark.parametrize("format", [None, "json", "csv"])
def test_a_jsonl_output_is_the_journal_in_python_as_on_the_command_line(cli, folder, format):
    cli(f"run f.py:nap {QUICK} -o out.jsonl" + (f" --format {format}" if format else ""))
    infermeter.run("f.py:nap", **EFFORT, output="out.jsonl", format=format)
    assert [json.loads(line)["type"] for line in (folder / "out.jsonl").read_text().splitlines()] == [
        "run",
        "result",
    ] * 2
    assert not (folder / ".infermeter").exists()


def test_calls_take_the_same_inputs_from_a_sequence_on_each_side(folder):
    seen = {"first": [], "second": []}

    def program(name):
        call = lambda ms: seen[name].append(ms) or time.sleep(ms / 1e3)  # noqa: E731
        return Program(call, (0.1,), sequence=[((ms,), {}) for ms in (1, 2, 3, 4, 5)])

    plan = make_plan("first", {"iterations": 20, "warmup": 1}, ["model=second"], live=seen)
    first, second = execute(plan, live={name: program(name) for name in seen}).record.results
    taken = [[ms for ms in own if ms >= 1] for own in seen.values()]
    assert taken[0] == taken[1]
    assert sorted(taken[0]) == sorted([1, 2, 3, 4, 5] * 4)
    for result in (first, second):
        blocks = [block for block in result.samples if block.phase == "timed"]
        assert all(seconds >= (place + 1) / 1e3 for b in blocks for place, seconds in zip(b.inputs, b.values))
