"""`--git` runs each revision's own code, and writes nothing to the working tree."""

import math
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from command import of_metric
from repositories import commit, git, write

from infermeter.core.processes import copying
from infermeter.core.processes.checkout import check_out
from infermeter.errors import UsageError

BOTH = "--git v1 --vs git=. --iterations 2 --warmup 0 -o ../out.jsonl"
MAKEFILE = "build/app: app.src\n\tmkdir -p build; cp app.src build/app; chmod +x build/app\n"


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def errors(document):
    return [result.get("error", {}).get("message") for result in document["results"]]


@pytest.fixture
def built(folder):
    """The ignored build/app is built from HEAD. It adds its version to a log outside the repository."""
    source = f"#!/bin/sh\necho {{}} >> {folder.parent}/log\n"
    commit({"app.src": source.format("old"), "Makefile": MAKEFILE, "run.sh": "build/app\n", ".gitignore": "build\n"})
    git("tag", "v1")
    commit({"app.src": source.format("new")})
    subprocess.run(["make", "-s"], check=True)
    return lambda: set((folder.parent / "log").read_text().split())


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        "--command build/app --prepare 'make -s'",
        "--command {tree}/build/app --prepare 'make -s -C {tree}'",
        "--command {tree}/build/app --build 'make -s -C {tree}'",
    ],
)
def test_each_revision_runs_its_own_build_and_the_users_build_stays(cli, folder, built, words):
    before = contents(folder)
    cli(f"run {words.format(tree=folder)} {BOTH}")
    assert built() == {"old", "new"}
    assert contents(folder) == before


def test_a_build_folder_that_links_out_of_the_repository_stays_too(cli, folder, built):
    shutil.move("build", "../elsewhere")
    Path("build").symlink_to("../elsewhere")
    assert "--build" in errors(cli.json(f"run --command build/app {BOTH}", 3))[0]
    cli(f"run --command build/app --prepare 'make -s' {BOTH}")
    assert built() == {"old", "new"}
    assert "new" in Path("build/app").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["build/app", "sh run.sh", "cd build && ./app"])
def test_a_revision_that_runs_the_working_trees_build_fails(cli, built, command):
    document = cli.json(f"run --command '{command}' {BOTH}", 3)
    old, new = errors(document)
    assert old.startswith("build/app ") and "--build" in old
    assert new is None
    assert not document["comparisons"]


def test_a_compiled_library_from_the_working_tree_fails_the_revision(cli):
    commit({"bench.py": "def bench():\n    return open('native.so').read\n"})
    git("tag", "v1")
    write({"native.so": "compiled"})
    assert errors(cli.json(f"run bench.py:bench {BOTH}", 3))[0].startswith("native.so ")


@pytest.mark.parametrize(("script", "status"), [("true", 3), ("cat app.src", 0)])
def test_an_untracked_script_counts_as_built_only_if_it_reads_nothing_of_the_revision(cli, built, script, status):
    write({"script": f"#!/bin/sh\n{script}\n"})
    os.chmod("script", 0o755)
    assert bool(errors(cli.json(f"run --command ./script {BOTH}", status))[0]) == bool(status)


def test_a_command_cannot_write_to_the_working_tree(cli, folder, monkeypatch):
    Path("inward").symlink_to(folder / "data")
    commit({"tracked.txt": "kept", ".gitignore": "data\n", "job.py": "import lib", "lib.py": ""})
    git("add", "inward")
    git("commit", "-qm", "Link")
    git("tag", "v1")
    write({"data/weights": "kept", "notes.txt": "kept", "new/folder/file": "kept"})
    monkeypatch.setenv("PROJECT", str(folder))
    monkeypatch.setenv("HOME", str(folder.parent))
    targets = "tracked.txt notes.txt data/weights data/new inward/weights $PROJECT/a ~/work/b $HOME/work/c {out}"
    line = f"{sys.executable} job.py && echo lost | tee {targets} {folder}/d && rm -f new/folder/file"
    before = contents(folder)
    cli(f"run --command {shlex.quote(line)} --set out={folder}/e {BOTH}")
    assert contents(folder) == before


def test_a_folder_that_the_revision_lacks_is_not_written_to(cli, folder):
    commit({"old.txt": ""})
    git("tag", "v1")
    commit({"new/file": ""})
    before = contents(folder)
    cli("run --command 'touch made' --git v1 --iterations 1 --warmup 0 -o ../../out.jsonl", cwd="new")
    assert contents(folder) == before


WRITING_FACTORY = """
from pathlib import Path

def bench():
    here = Path(__file__).resolve().parent
    assert (here / "data/weights").read_text() in ("kept", "lost")
    for path in (here / "data/weights", Path("data/cache"), Path("notes.txt")):
        path.write_text("lost")
    return lambda: 1
"""


@pytest.mark.parametrize("build", ["", "--build 'test ! -e data'"])
def test_a_factory_reads_ignored_files_and_cannot_change_them(cli, folder, build):
    commit({"bench.py": WRITING_FACTORY, ".gitignore": "data\n"})
    git("tag", "v1")
    write({"data/weights": "kept", "notes.txt": "kept"})
    before = contents(folder)
    cli(f"run bench.py:bench {BOTH} {build}")
    assert contents(folder) == before


ASKING_FACTORY = """
import subprocess, sys

def bench():
    return lambda: subprocess.check_output([sys.executable, "-c", "import kernel; print(kernel.VERSION)"], text=True)
"""


def test_a_python_that_the_code_starts_imports_the_revisions_package(cli, folder):
    """As under an editable install, the package is found through a .pth file."""
    commit({"python/kernel/__init__.py": "VERSION = 'old'"})
    git("tag", "v1")
    write({"python/kernel/__init__.py": "VERSION = 'new'"})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    (next(folder.glob(".venv/lib/*/site-packages")) / "kernel.pth").write_text(str(folder / "python"))
    write({"bench.py": ASKING_FACTORY})
    before = contents(folder)
    document = cli.json(f"run bench.py:bench --python .venv {BOTH}", 1)
    assert of_metric(document)[0]["outputs"] == "differ"
    assert contents(folder) == before


@pytest.mark.parametrize(("installed", "status"), [({"__init__.py": "N = 2"}, 3), ({"__init__.py": "N = 1"}, 0)])
def test_a_revision_fails_if_another_version_of_its_package_is_imported(cli, folder, monkeypatch, installed, status):
    commit({"python/pkg/__init__.py": "N = 1", "bench.py": "import pkg\n\ndef bench():\n    return lambda: 1\n"})
    git("tag", "v1")
    write({f"../site/pkg/{name}": text for name, text in installed.items()})
    monkeypatch.setenv("PYTHONPATH", str(folder.parent / "site"), prepend=":")
    error = errors(cli.json(f"run bench.py:bench {BOTH}", status))[0]
    assert ("pkg was imported from an installed copy" in str(error)) == bool(status)


def checkout_of_head(folder):
    return check_out("HEAD", [folder], folder.parent / "checkout", False, ())


def test_a_build_recipe_that_names_the_working_tree_is_left_behind(folder):
    commit({"main.c": ""})
    write({"build/Makefile": f"all:\n\tcd {folder}/build && touch app\n", "build/notes": "", "other/Makefile": "all:"})
    checkout = checkout_of_head(folder)
    assert not checkout.twin(folder / "build/Makefile").exists()
    assert (checkout.root / "build/notes").exists() and (checkout.root / "other/Makefile").exists()


def test_an_untracked_file_is_not_copied_through_a_link_of_the_revision(folder, monkeypatch):
    monkeypatch.setattr(copying, "LARGE_BYTES", 0)
    write({"../outside/data": "large"})
    Path("data").symlink_to(folder.parent / "outside")
    git("init", "-q")
    git("add", "data")
    commit({"main.c": ""})
    git("rm", "-q", "data")
    write({"data/new": ""})
    checkout_of_head(folder)
    assert os.listdir("../outside") == ["data"]


def test_a_large_file_is_copied_too(folder, monkeypatch):
    monkeypatch.setattr(copying, "LARGE_BYTES", 10)
    commit({"main.c": ""})
    write({"weights": "x" * 1000})
    copy = checkout_of_head(folder).root / "weights"
    assert copy.read_text() == "x" * 1000
    copy.write_text("")
    assert Path("weights").read_text() == "x" * 1000


def test_too_much_data_is_refused_with_a_remedy_that_works(folder, monkeypatch):
    monkeypatch.setattr(copying, "MAX_COPIED_BYTES", 500_000)
    monkeypatch.setattr(copying, "LARGE_BYTES", 100_000)
    commit({"main.c": ""})
    write({"data/rows": "x" * 1_000_000})
    with pytest.raises(UsageError, match=r"Move data \(1.* out of the repository"):
        checkout_of_head(folder)
    shutil.rmtree("../checkout")
    shutil.move("data", "../data")
    Path("data").symlink_to("../data")
    assert (checkout_of_head(folder).root / "data").resolve() == folder.parent / "data"


def test_one_pair_of_fork_servers_cannot_give_a_narrow_interval_on_a_plain_callable(cli):
    """A deviation of 4.5% between servers puts a 95% interval at least 1.96 times that far to either side."""
    commit({"bench.py": "import time\nimport scipy\n\ndef bench():\n    return lambda: time.sleep(0.01)\n"})
    (comparison,) = of_metric(cli.json("run bench.py:bench --git HEAD --vs git=. --iterations 3 --warmup 1"))
    assert math.log(comparison["high"] / comparison["low"]) / 2 > 1.96 * 0.045
