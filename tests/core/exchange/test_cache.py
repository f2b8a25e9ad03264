import multiprocessing
import os
import signal
import time

from infermeter.core.exchange.cache import Cache


def obtain(root, build, key="a"):
    return Cache(root / "cache", root / "cache" / f"staging.{os.getpid()}").obtain("kind", {"key": key}, "label", build)


def whole(folder):
    (folder / "file").write_text("whole")
    return {"by": os.getpid()}


def slowly(folder):
    with open(folder.parents[3] / "builds", "a") as file:
        file.write("x")
    time.sleep(0.5)
    return whole(folder)


def killed(folder):
    (folder / "file").write_text("wh")
    os.kill(os.getpid(), signal.SIGKILL)


def in_processes(root, *builds):
    processes = [multiprocessing.get_context("fork").Process(target=obtain, args=(root, build)) for build in builds]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    return [process.exitcode for process in processes]


def test_two_processes_build_an_entry_once(tmp_path):
    assert in_processes(tmp_path, slowly, slowly) == [0, 0]
    assert (tmp_path / "builds").read_text() == "x"
    assert (obtain(tmp_path, whole).hit, obtain(tmp_path, whole, key="b").hit) == (True, False)


def test_a_kill_in_mid_write_leaves_no_entry(tmp_path):
    assert in_processes(tmp_path, killed) == [-signal.SIGKILL]
    entry = obtain(tmp_path, whole)
    assert (entry.hit, (entry.folder / "file").read_text()) == (False, "whole")


def test_an_entry_that_was_damaged_is_built_again(tmp_path):
    (obtain(tmp_path, whole).folder / "file").write_text("")
    assert not obtain(tmp_path, whole).hit


def test_an_entry_that_was_written_over_is_built_again_and_a_copy_is_not(tmp_path):
    file = obtain(tmp_path, whole).folder / "file"
    os.utime(file, (1, 1))
    assert obtain(tmp_path, whole).hit
    file.write_text("wrong")
    assert not obtain(tmp_path, whole).hit
    assert file.read_text() == "whole"
