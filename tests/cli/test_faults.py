"""Whatever dies, what was measured stays, and nothing is left behind."""

import json
import resource
import signal

import pytest
from command import QUICK, wait_until

import infermeter
from infermeter.devices.cpu import host


@pytest.mark.parametrize(("at", "phase"), [(-1, "load"), (0, "first_call"), (1, "warmup"), (3, "timed")])
def test_a_fault_at_any_phase_is_a_row_and_the_sweep_goes_on(cli, at, phase):
    kinds = {"segfault": "crash", "kill": "crash", "exit": "crash", "memory": "out_of_memory", "raise": "exception"}
    *failed, last = cli.json(f"run f.py:fragile --set how={','.join(kinds)},fine --set at={at} {QUICK}", 3)["results"]
    assert last["status"] == "ok"
    for result, kind in zip(failed, kinds.values()):
        assert (result["status"], result["error"]["kind"], result["error"]["phase"]) == ("failed", kind, phase)
        assert "last words" in result["error"]["stderr"]
    assert "SIGSEGV" in failed[0]["error"]["message"]
    assert "f.py" in failed[-1]["error"]["where"][-1]
    assert not cli.leftovers()


def test_a_hang_times_out_and_a_death_is_seen_through_a_child_that_lingers(cli):
    hang, orphan = cli.json(f"run f.py:fragile --set how=hang,orphan --set at=0 --timeout 3s {QUICK}", 3)["results"]
    assert (hang["error"]["kind"], orphan["error"]["kind"]) == ("timeout", "crash")
    wait_until(lambda: not cli.leftovers())


def test_out_of_memory_under_an_address_space_limit(cli):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))

    large, small = cli.json(f"run f.py:hungry --batch 1000,1 {QUICK}", 3, preexec_fn=limit)["results"]
    assert (large["error"]["kind"], small["status"]) == ("out_of_memory", "ok")


def test_a_kill_while_the_kernels_count_rises_is_out_of_memory(folder, monkeypatch):
    counts = iter(range(1000))
    monkeypatch.setattr(host, "oom_kills", lambda: next(counts))
    assert infermeter.run("f.py:fragile", set={"how": "kill"}).results[0].error.kind == "out_of_memory"


def test_a_worker_is_stopped_before_it_takes_the_machines_last_memory(folder, monkeypatch):
    monkeypatch.setattr(host, "total_memory", lambda: 40 << 20)
    monkeypatch.setattr(host, "free_memory", lambda: 0 if (folder / "stalled").exists() else 1 << 40)
    (folder / "stall").touch()
    error = infermeter.run("f.py:marked", set={"stall": "a"}).results[0].error
    assert (error.kind, error.phase) == ("out_of_memory", "load")


def measured(folder):
    return [line.split()[0] for line in (folder / "pids.txt").read_text().splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_ending_the_controller_leaves_nothing_and_resume_goes_on(cli, folder, number, status):
    words = f"run f.py:marked --set name=a,b,c --set stall=b --vs set=stall=none {QUICK}"
    (folder / "stall").touch()
    process = cli.start(words)
    wait_until((folder / "stalled").exists)
    assert cli.leftovers()
    process.send_signal(number)
    out, err = process.communicate()
    assert process.returncode == status
    assert number == signal.SIGKILL or ("latency" in out and "--resume" in err)
    wait_until(lambda: not cli.leftovers())

    (folder / "stall").unlink()
    (folder / "pids.txt").unlink()
    document = cli.json(f"{words} --resume")
    assert [result["case"]["params"]["name"] for result in document["results"]] == list("aabbcc")
    assert set(measured(folder)) == {"b", "c"}
    assert [summary["cases"] for summary in document["summaries"]] == [3]
    (kept,) = folder.glob(".infermeter/*.jsonl")
    assert cli.json(f"show {kept}")["comparisons"] == document["comparisons"]


@pytest.mark.parametrize("lines_lost", [0, 1, 2])
@pytest.mark.slow
def test_resume_after_a_torn_line_measures_that_group_once_more(cli, folder, lines_lost):
    words = f"run f.py:marked --set name=a,b --vs seed=0 {QUICK} -o out.jsonl"
    cli(words)
    lines = (folder / "out.jsonl").read_text().splitlines(keepends=True)
    (folder / "out.jsonl").write_text("".join(lines[: len(lines) - lines_lost])[:-40])
    assert "cut short" in cli("show out.jsonl").stdout
    (folder / "pids.txt").unlink()
    cli(f"{words} --resume")
    assert set(measured(folder)) == {"b"}
    kinds = [json.loads(line)["type"] for line in (folder / "out.jsonl").read_text().splitlines()]
    assert (kinds.count("result"), kinds.count("comparison")) == (4, 6)


def test_a_second_run_is_appended_and_a_changed_case_is_not_skipped(cli):
    cli(f"run f.py:nap {QUICK} -o out.jsonl")
    cli(f"run f.py:nap {QUICK} -o out.jsonl --resume")
    cli(f"run f.py:nap --set ms=2 {QUICK} -o out.jsonl --resume")
    cli(f"run f.py:nap {QUICK} -o out.jsonl")
    assert len(cli.json("show out.jsonl")["results"]) == 3


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_a_full_disk_is_reported_and_the_results_still_print(cli, folder, name):
    (folder / name).symlink_to("/dev/full")
    done = cli(f"run f.py:nap {QUICK} -o {name}", status=2)
    assert "No space left" in done.stderr
    assert "latency" in done.stdout


def test_a_disk_that_fills_midway_keeps_the_cases_before_it_whole(cli):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, 16_000))

    done = cli(f"run f.py:nap --set answer=1,2,3,4,5,6 {QUICK} -o out.jsonl --format json", 2, preexec_fn=limit)
    kept = cli.json("show out.jsonl")
    assert 0 < len(kept["results"]) < len(json.loads(done.stdout)["results"]) == 6
    assert not kept["findings"]
