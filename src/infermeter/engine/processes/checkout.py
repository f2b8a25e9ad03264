"""A git revision in a temporary folder. Nothing is written to the user's tree or repository."""

from __future__ import annotations

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infermeter.errors import UsageError

WORKING_TREE = "."
_NOT_CARRIED = ("__pycache__", ".infermeter")


class _GitError(Exception):
    pass


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    # In a git hook these would point every command at the user's own index.
    environment = {k: v for k, v in os.environ.items() if k not in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")}
    environment.update({"GIT_OPTIONAL_LOCKS": "0", **({"GIT_INDEX_FILE": str(index)} if index else {})})
    command = [
        "git",
        "-C",
        str(folder),
        "-c",
        "core.sparseCheckout=false",
        "-c",
        "core.splitIndex=false",
        *arguments,
    ]
    try:
        done = subprocess.run(command, capture_output=True, env=environment, stdin=subprocess.DEVNULL, check=False)
    except OSError as error:
        raise _GitError(f"git cannot be run: {error.strerror}") from None
    if done.returncode:
        lines = os.fsdecode(done.stderr).strip().split("\n")
        raise _GitError(next((line for line in lines if line.startswith("fatal:")), lines[-1]))
    return os.fsdecode(done.stdout).removesuffix("\n")


def describe_tree(folder: Path) -> dict[str, Any] | None:
    """The commit that a folder's repository is at, and whether tracked files differ from it."""
    try:
        lines = _git(folder, "status", "--porcelain=v2", "--branch", "--untracked-files=no").splitlines()
    except _GitError:
        return None
    head = dict(line.split(" ", 2)[1:] for line in lines if line.startswith("# "))
    return {"commit": head["branch.oid"], "branch": head["branch.head"], "dirty": len(head) < len(lines)}


@dataclass(frozen=True)
class Checkout:
    tree: Path
    #: The tree itself, for the working tree.
    root: Path
    described: dict[str, Any] | None

    def twin(self, path: Path) -> Path:
        """Where a file of the working tree is in this revision. One that it lacks is copied there."""
        path = path.parent.resolve() / path.name
        if not path.is_relative_to(self.tree):
            return path
        relative = path.relative_to(self.tree)
        twin = self.root / relative
        for folder in reversed(relative.parents):  # an untracked folder is a link, and `..` would lead out of it
            link = self.root / folder
            if link.is_symlink() and link.readlink() == self.tree / folder:
                link.unlink()
                _mirror(self.tree / folder, link)
        if path.is_file() and not twin.exists():
            twin.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, twin)
        return twin


def repository(near: list[Path]) -> Path:
    """`near` are the folders whose repository may be meant, the likeliest first."""
    causes = []
    for folder in near:
        try:
            return Path(_git(folder, "rev-parse", "--show-toplevel")).resolve()
        except _GitError as error:
            causes.append(error)
    raise UsageError(f"Comparing revisions needs a git repository ({causes[0]}). Run it inside one.")


def commit_of(tree: Path, revision: str) -> str:
    try:
        return _git(tree, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except _GitError:
        raise UsageError(
            f"{tree.name} has no revision {revision}. Check its name, or fetch it if the clone is shallow."
        ) from None


def commits_between(tree: Path, good: str, bad: str) -> dict[str, str]:
    """Those after `good` up to `bad`, the oldest first, each with its subject. A merged branch is its merge commit."""
    if _git(tree, "rev-list", "-1", good, f"^{bad}"):
        return {}
    lines = _git(tree, "rev-list", "--first-parent", "--reverse", "--format=oneline", f"{good}..{bad}").split("\n")
    return {line.partition(" ")[0]: line.partition(" ")[2] for line in lines if line}


def check_out(revision: str, near: list[Path], target: Path, for_building: bool = False) -> Checkout:
    """A checkout `for_building` has no links into the working tree, and no products of an earlier build."""
    tree = repository(near)
    if revision == WORKING_TREE and not for_building:
        return Checkout(tree, tree, describe_tree(tree))
    try:
        if revision == WORKING_TREE:
            _copy(tree, target, "--cached", "--recurse-submodules")
            _copy(tree, target, "--others", "--exclude-standard")
            return Checkout(tree, target, describe_tree(tree))
        _extract(tree, commit := commit_of(tree, revision), target)
        _copy(tree, target, "--others", "--exclude-standard", "*.py") if for_building else _carry_untracked(
            tree, target
        )
    except (_GitError, OSError) as error:
        raise UsageError(f"--git: {revision} cannot be checked out ({error}). Check the space in TMPDIR.") from None
    return Checkout(tree, target, {"commit": commit, "dirty": False})


def _extract(tree: Path, commit: str, target: Path) -> None:
    """Through an index of our own: `git worktree` writes to the repository, and `git archive` skips files."""
    target.mkdir(parents=True, exist_ok=True)
    index = target / ".infermeter-index"
    _git(tree, "read-tree", commit, index=index)
    _git(tree, "checkout-index", "--all", f"--prefix={target}/", index=index)
    entries = _git(tree, "ls-files", "--stage", "-z", index=index).split("\0")
    index.unlink()
    for entry in entries:
        details, _, path = entry.partition("\t")
        if details.startswith("160000") and (tree / path / ".git").exists():  # a submodule
            _extract(tree / path, details.split()[1], target / path)


def _copy(tree: Path, target: Path, *which: str) -> None:
    """The files that `git ls-files` lists, with their times, which build tools go by."""
    target.mkdir(parents=True, exist_ok=True)
    for name in _git(tree, "ls-files", "-z", *which).split("\0"):
        if ((tree / name).is_file() or (tree / name).is_symlink()) and not os.path.lexists(target / name):
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(tree / name, target / name, follow_symlinks=False)


def _carry_untracked(tree: Path, target: Path) -> None:
    """Weights, data and new files stay within reach, as they would after `git checkout`."""
    for name in _git(tree, "ls-files", "--others", "--directory", "-z").split("\0"):
        source, twin = tree / name, target / name
        if name and twin.parent.is_dir() and not os.path.lexists(twin):
            _carry(source, twin)


def _carry(source: Path, twin: Path) -> None:
    """Code is copied, as a link would lead `Path(__file__).resolve()` back to the working tree. The rest is linked."""
    if source.name in _NOT_CARRIED:
        return
    if source.suffix == ".py" and source.is_file():
        shutil.copyfile(source, twin)
    elif source.is_dir() and not source.is_symlink() and any(source.glob("*.py")):
        _mirror(source, twin)
    else:
        twin.symlink_to(source)


def _mirror(folder: Path, twin: Path) -> None:
    twin.mkdir()
    for each in folder.iterdir():
        _carry(each, twin / each.name)
