"""Puts a git revision into a temporary folder. Nothing is written to the user's tree or repository."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infermeter.core.exchange.build_products import BuildProducts, is_build_product, may_be_generated
from infermeter.core.processes.copying import Copier, is_configured_for, is_environment, list_contents
from infermeter.errors import UsageError

WORKING_TREE = "."
_SUBMODULE_MODE = "160000"
_HOME_VARIABLE = r"\$HOME\b|\$\{HOME\}"
#: In a git hook these would point every command at the user's own index.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")


class _GitError(Exception):
    """A git command failed, or git could not be run."""


def _git(folder: Path, *arguments: str, index: Path | None = None) -> str:
    """Run git in a folder and return its output. `index` is an index file to use in place of the repository's."""
    environment = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
    environment["GIT_OPTIONAL_LOCKS"] = "0"
    if index:
        environment["GIT_INDEX_FILE"] = str(index)
    command = ["git", "-C", str(folder), "-c", "core.sparseCheckout=false", "-c", "core.splitIndex=false", *arguments]
    try:
        result = subprocess.run(command, capture_output=True, env=environment, stdin=subprocess.DEVNULL, check=False)
    except OSError as error:
        raise _GitError(f"git cannot be run: {error.strerror}") from None
    if result.returncode:
        lines = os.fsdecode(result.stderr).strip().split("\n")
        fatal_lines = [line for line in lines if line.startswith("fatal:")]
        raise _GitError(fatal_lines[0] if fatal_lines else lines[-1])
    return os.fsdecode(result.stdout).removesuffix("\n")


def describe_tree(folder: Path) -> dict[str, Any] | None:
    """Return the commit and branch of a folder's repository and whether tracked files differ, or None outside one."""
    try:
        lines = _git(folder, "status", "--porcelain=v2", "--branch", "--untracked-files=no").splitlines()
    except _GitError:
        return None
    # A header is `# NAME VALUE`, and any other line is a changed file.
    headers = dict(line.split(" ", 2)[1:] for line in lines if line.startswith("# "))
    is_dirty = len(headers) < len(lines)
    return {"commit": headers["branch.oid"], "branch": headers["branch.head"], "dirty": is_dirty}


@dataclass(frozen=True)
class Checkout:
    """A revision, or a copy of the working tree, in a temporary folder."""

    #: The user's working tree, and the folder that stands in for it.
    tree: Path
    root: Path
    #: The commit, as the record stores it.
    description: dict[str, Any] | None
    #: Our own folders, which are neither copied nor redirected where they lie in the working tree.
    excluded: tuple[Path, ...] = ()
    #: What each value of a variable has been redirected to. Every new worker needs them all, and finding one is slow.
    _redirected_values: dict[str, str] = field(default_factory=dict, init=False, repr=False, compare=False)

    def twin(self, path: Path) -> Path:
        """Return where an absolute path into the working tree leads in this checkout. Any other is left as it is.

        A file that the checkout lacks is copied there, unless it is one that the revision has to build.
        """
        original = self._in_tree(path)
        if original is None:
            return path
        twin = self.root / original.relative_to(self.tree)
        if original.is_file() and not twin.exists() and not self._comes_from_build(original):
            with _reporting_errors():
                Copier(self.tree, self.root).copy([original])
        return twin

    def _in_tree(self, path: Path) -> Path | None:
        """Spell a path from the working tree's root, or return None if the checkout does not stand in for it."""
        path = Path(os.path.normpath(path))
        for start in (*reversed(path.parents), path):
            resolved = Path(os.path.realpath(start))
            if resolved.is_relative_to(self.tree):
                original = resolved / path.relative_to(start)
                break
        else:
            return None
        for folder in (original, *original.parents):
            if folder == self.tree:
                break
            if folder in self.excluded or folder.name == ".git" or is_environment(folder):
                return None
        return original

    def _comes_from_build(self, file: Path) -> bool:
        """Return whether a file of the working tree was written by its build, and so belongs to no other revision."""
        if is_configured_for(self.tree, file):
            return True
        is_ignored = file not in _unignored_files(self.tree)
        return is_build_product(file, is_ignored)

    def redirect_path(self, text: str) -> str:
        """Return the checkout's twin of a text that is a path into the working tree, and any other text as it is."""
        path = Path(os.path.expanduser(text))
        if not path.is_absolute() or self._in_tree(path) is None:
            return text
        twin = self.twin(path)
        return f"{twin}/" if text.endswith("/") else str(twin)

    def redirect_variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        """Return the variables that lead into the working tree, such as PWD or PATH, as they are in the checkout."""
        # uv would install the checkout into the user's environment, in place of the working tree.
        changed = {"UV_NO_SYNC": "1"}
        for name, value in variables.items():
            if value not in self._redirected_values:
                paths = [self.redirect_path(path) for path in value.split(os.pathsep)]
                self._redirected_values[value] = os.pathsep.join(paths)
            if self._redirected_values[value] != value and name != "TMPDIR":
                changed[name] = self._redirected_values[value]
        return changed

    def redirect_line(self, line: str) -> str:
        """Return a command line in which each absolute path into the working tree leads into the checkout."""

        def redirect(match: re.Match[str]) -> str:
            path = re.sub(f"^({_HOME_VARIABLE})", "~", match["path"])
            redirected = self.redirect_path(path)
            return match[0] if redirected == path else match["flag"] + redirected

        # The tree's own path may hold spaces, which end any other.
        start = rf"{re.escape(str(self.tree))}|{_HOME_VARIABLE}|~|/"
        return re.sub(rf"""(?<![\w./$}}~])(?P<flag>(-\w)?)(?P<path>({start})[^\s'"`;|&<>:,()]*)""", redirect, line)

    def add_untracked_inputs(self) -> None:
        """After a build, copy the untracked files that it did not make, such as weights, but no build products."""
        with _reporting_errors():
            unignored = _unignored_files(self.tree)
            inputs = [path for path in _untracked_paths(self) if not is_build_product(path, path not in unignored)]
            Copier(self.tree, self.root).copy(inputs)

    def remove(self) -> None:
        """Delete the checkout's folder."""
        shutil.rmtree(self.root, ignore_errors=True)


def repository_root(near: list[Path]) -> Path:
    """Return the root of the working tree around the first of the folders `near` that lies in a git repository."""
    causes = []
    for folder in near:
        try:
            return Path(_git(folder, "rev-parse", "--show-toplevel")).resolve()
        except _GitError as error:
            causes.append(error)
    raise UsageError(f"Comparing revisions needs a git repository ({causes[0]}). Run it inside one.")


def commit_of(tree: Path, revision: str) -> str:
    """Return the hash of the commit that a revision names, or raise `UsageError`."""
    try:
        return _git(tree, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    except _GitError:
        raise UsageError(
            f"{tree.name} has no revision {revision}. Check its name, or fetch it if the clone is shallow."
        ) from None


def changes_since_head(tree: Path) -> str:
    """Return the patch from HEAD to the working tree's tracked files. It is empty if there is no commit yet."""
    try:
        return _git(tree, "diff-index", "--patch", "--binary", "HEAD")
    except _GitError:
        return ""


def files_in_commit(tree: Path, commit: str) -> set[Path]:
    """Return where the files of a commit would lie in the working tree."""
    names = _git(tree, "ls-tree", "-r", "-z", "--name-only", commit).split("\0")
    return {tree / name for name in names if name}


def commits_between(tree: Path, good: str, bad: str) -> dict[str, str]:
    """Return the subject of each commit after `good` up to `bad`, by its hash, the oldest first.

    A merged branch counts as its merge commit. There are none unless `good` is an ancestor of `bad`.
    """
    if _git(tree, "rev-list", "-1", good, f"^{bad}"):
        return {}
    lines = _git(tree, "rev-list", "--first-parent", "--reverse", "--format=oneline", f"{good}..{bad}").split("\n")
    subjects = {}
    for line in filter(None, lines):
        commit, _, subject = line.partition(" ")
        subjects[commit] = subject
    return subjects


def check_out(
    revision: str, near: list[Path], target: Path, for_building: bool, excluded: tuple[Path, ...]
) -> Checkout:
    """Put a revision into the folder `target`. A checkout `for_building` holds no file that git ignores."""
    tree = repository_root(near)
    with _reporting_errors():
        target.mkdir(parents=True)
        if revision == WORKING_TREE:
            checkout = Checkout(tree, target, describe_tree(tree), excluded)
            _fill_from_working_tree(checkout, for_building)
        else:
            commit = commit_of(tree, revision)
            checkout = Checkout(tree, target, {"commit": commit, "dirty": False}, excluded)
            _fill_from_commit(checkout, commit, for_building)
    return checkout


def _fill_from_working_tree(checkout: Checkout, for_building: bool) -> None:
    """Copy the working tree into an empty checkout. With `for_building`, leave out the files that git ignores."""
    copier = Copier(checkout.tree, checkout.root)
    copier.copy(filter(os.path.lexists, _tracked_files(checkout.tree)))
    unignored = _unignored_files(checkout.tree)
    copier.copy(path for path in _untracked_paths(checkout) if path in unignored or not for_building)


def _fill_from_commit(checkout: Checkout, commit: str, for_building: bool) -> None:
    """Write a commit into an empty checkout, and add the untracked files. With `for_building`, add only new Python."""
    copier = Copier(checkout.tree, checkout.root)
    revision_files = _extract(checkout.tree, commit, checkout.root)
    for link in filter(Path.is_symlink, revision_files):
        copier.repair_link(link)
    if for_building:
        unignored = _unignored_files(checkout.tree)
        copier.copy(path for path in _untracked_paths(checkout) if path in unignored and path.suffix == ".py")
    else:
        copied = copier.copy(_untracked_paths(checkout))
        _list_build_products(checkout, copied, revision_files)


@contextmanager
def _reporting_errors() -> Iterator[None]:
    """Turn a failure of git or of the disk into a `UsageError`."""
    try:
        yield
    except (_GitError, OSError) as error:
        raise UsageError(f"--git: a revision cannot be checked out ({error}). Check the space in TMPDIR.") from None


def _extract(tree: Path, commit: str, target: Path) -> list[Path]:
    """Write a commit's files, with those of its submodules, into `target`, and return their paths.

    It uses an index of its own, as `git worktree` writes to the repository and `git archive` skips files.
    """
    target.mkdir(parents=True, exist_ok=True)
    index = target / ".infermeter-index"
    _git(tree, "read-tree", commit, index=index)
    _git(tree, "checkout-index", "--all", f"--prefix={target}/", index=index)
    entries = _git(tree, "ls-files", "--stage", "-z", index=index).split("\0")
    index.unlink()
    files = []
    for entry in filter(None, entries):
        details, _, path = entry.partition("\t")
        if not details.startswith(_SUBMODULE_MODE):
            files.append(target / path)
        elif (tree / path / ".git").exists():
            submodule_commit = details.split()[1]
            files += _extract(tree / path, submodule_commit, target / path)
    return files


def _list_files(tree: Path, *flags: str) -> list[Path]:
    """Return the absolute paths that `git ls-files` gives with these flags."""
    names = _git(tree, "ls-files", "-z", *flags).split("\0")
    return [tree / name for name in names if name]


def _tracked_files(tree: Path) -> list[Path]:
    """Return the files that git tracks, with those of submodules, each once."""
    files = _list_files(tree, "--cached", "--recurse-submodules")
    return list(dict.fromkeys(files))  # a conflict is listed three times


def _unignored_files(tree: Path) -> set[Path]:
    """Return the files that git tracks, or would track once they are added."""
    return {*_tracked_files(tree), *_list_files(tree, "--others", "--exclude-standard")}


def _untracked_paths(checkout: Checkout) -> list[Path]:
    """Return the weights, data and new files that would still be there after `git checkout`."""
    tracked = set(_tracked_files(checkout.tree))
    contents = list_contents(checkout.tree, checkout.excluded)
    return [path for path in contents if path not in tracked and not is_configured_for(checkout.tree, path)]


def _list_build_products(checkout: Checkout, copied: list[Path], revision_files: list[Path]) -> None:
    """Note which of the copied files the working tree's build made, so that a worker can tell if it runs one."""
    unignored = _unignored_files(checkout.tree)
    products, scripts = [], []
    for original in copied:
        twin = checkout.root / original.relative_to(checkout.tree)
        # A link to a folder outside the repository has been replaced by a copy of that folder.
        is_copied_folder = original.is_symlink() and twin.is_dir() and not twin.is_symlink()
        files = list_contents(twin) if is_copied_folder else [twin]
        is_ignored = original not in unignored
        for file in files:
            if is_build_product(file, is_ignored):
                products.append(file)
            elif may_be_generated(file, is_ignored):
                scripts.append(file)
    BuildProducts.of(products, scripts, revision_files).save(checkout.root)
