"""`--resume` measures a command or a revision again once its code has changed."""

import shlex
import sys
from pathlib import Path

import pytest
from command import codes
from repositories import commit, write

from infermeter.workloads.command.files import files_of_command

ONCE = "--iterations 1 --warmup 0 -o ../results.jsonl --resume"


def is_measured_again(cli, words, edit):
    """Return whether an edit makes `--resume` replace a result, which it must keep before that."""
    (first,) = cli.json(f"run {words} {ONCE}")["results"]
    assert cli.json(f"run {words} {ONCE}")["results"][0]["id"] == first["id"]
    edit()
    document = cli.json(f"run {words} {ONCE}")
    is_new = document["results"][0]["id"] != first["id"]
    assert ("edited" in codes(document)) == is_new
    return is_new


def test_an_edited_script_is_measured_again(cli):
    write({"job.sh": "date +%N"})
    words = "--command 'sh {script} > out.txt' --set script=job.sh"
    assert is_measured_again(cli, words, lambda: write({"job.sh": "true"}))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("revision", "edit", "expected"),
    [("HEAD", commit, True), ("HEAD", write, False), (".", write, True)],
)
def test_a_revision_is_measured_again_once_its_name_stands_for_other_code(cli, revision, edit, expected):
    commit({"job.sh": "cat input*", "input": "1"})
    words = f"--command 'sh job.sh' --git {revision}"
    assert is_measured_again(cli, words, lambda: edit({"input": "2"})) == expected


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("./job.sh", "tools/inner.sh"),
        ("cd tools && sh inner.sh", "tools/neighbour.sh"),
        ("sh 'two words.sh'", "two words.sh"),
        ("bash -c 'sh job.sh; true'", "job.sh"),
        (f"{shlex.quote(sys.executable)} infer.py", "layers.py"),
        ("python -m package", "layers.py"),
        ("python infer.py --config=settings.json", "settings.json"),
        ("wc < settings.json", "settings.json"),
        ("make -s", "infer.py"),
    ],
)
def test_a_command_depends_on_what_it_names_and_what_that_names(folder, line, name):
    write(
        {
            "job.sh": "# it's a script\nsh tools/inner.sh",
            "tools/inner.sh": '. "$(dirname "$0")/neighbour.sh"',
            "infer.py": "import layers",
            "package/__main__.py": "import layers",
            "Makefile": "all:\n\tpython infer.py",
            **dict.fromkeys(["tools/neighbour.sh", "two words.sh", "layers.py", "settings.json", "unrelated.py"], ""),
            "package/__init__.py": "",
        }
    )
    files = files_of_command(line)
    assert Path(name).absolute() in files
    assert Path("unrelated.py").absolute() not in files
