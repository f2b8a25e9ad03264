"""Git repositories in the current folder."""

import subprocess
from pathlib import Path


def git(*words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    return subprocess.run(["git", *identity, *words], check=True, capture_output=True, text=True).stdout


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def commit(files, subject="Change"):
    if not Path(".git").exists():
        git("init", "-q", "-b", "main")
    write(files)
    git("add", *files)
    git("commit", "-q", "--allow-empty", "-m", subject)
    return git("rev-parse", "HEAD").strip()
