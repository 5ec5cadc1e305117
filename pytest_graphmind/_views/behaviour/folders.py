"""Compares the cassettes of two folders, or those of the work tree with a commit's."""

from __future__ import annotations

import filecmp
import os
import subprocess
import tempfile
import warnings
from collections.abc import Collection
from pathlib import Path

from ..._base.diff import printable
from ..._cassettes import files, store
from ...errors import CassetteError, GraphMindWarning, UsageError
from ..transcript.transcript import Transcript, read
from .comparison import Comparison, compare

_SUFFIXES = (".json", ".yaml", ".yml")


def compare_folders(old: Path, new: Path, hide: Collection[str]) -> list[Comparison]:
    for path, other in ((old, new), (new, old)):
        if not path.exists():
            raise files.unreadable(path, "there is no such folder")
        if not path.is_dir():
            raise files.unreadable(
                other, f"it is a folder, and {files.shown(path)} is not; give two folders or two files"
            )
    if not (found := _compared(old, new, hide)):
        raise UsageError(f"neither {files.shown(old)} nor {files.shown(new)} holds a cassette")
    return found


def compare_with_commit(ref: str, folder: Path, hide: Collection[str]) -> list[Comparison]:
    if folder.is_file():
        raise UsageError(f"{files.shown(folder)} is a file, and --git takes a folder")
    with tempfile.TemporaryDirectory(prefix="graphmind-") as scratch:
        copy = Path(scratch, "copy")
        inside = _check_out(ref, folder.resolve(), copy)
        try:
            found = _compared(copy / inside, folder, hide)
        except CassetteError as error:
            raise CassetteError(str(error).replace(f"{files.shown(copy)}{os.sep}", f"{ref}:")) from None
    if not found:
        raise UsageError(
            f"{files.shown(folder)} holds no cassette, neither now nor in {ref}; name the folder after the ref"
        )
    return found


def _compared(old: Path, new: Path, hide: Collection[str]) -> list[Comparison]:
    before, after = _cassettes(old), _cassettes(new)
    found = []
    for key in sorted(before.keys() | after.keys()):
        one, other = before.get(key), after.get(key)
        name = printable(after[key].relative_to(new).as_posix() if other else before[key].relative_to(old).as_posix())
        sides = [_read(path) for path in ([other] if one and other and _is_copy(one, other) else [one, other])]
        errors = [side for side in sides if isinstance(side, CassetteError)]
        transcripts = [side for side in sides if not isinstance(side, CassetteError)]
        if not errors:
            found.append(compare(name, transcripts[0], transcripts[-1], hide))
        elif any(transcripts):
            raise errors[0]
        else:
            warnings.warn(f"left out {name}, which is no cassette", GraphMindWarning, stacklevel=1)
    return found


def _read(path: Path | None) -> Transcript | CassetteError | None:
    """Only the error for a sound file of another kind is returned, since test data may lie among the cassettes."""
    try:
        return read(path) if path else None
    except CassetteError as error:
        if isinstance(error.__context__, files.OtherKind):
            return error
        raise


def _is_copy(one: Path, other: Path) -> bool:
    has_parts = any(store.companion(path, store.TOOLS_OF_VERSION_1).exists() for path in (one, other))
    return not has_parts and one.is_file() and other.is_file() and filecmp.cmp(one, other, shallow=False)


def _cassettes(folder: Path) -> dict[str, Path]:
    """By their names without `.gz`, so that to compress one is no change."""

    def refuse(error: OSError) -> None:
        raise files.unreadable(Path(error.filename), error.strerror)

    found: dict[str, Path] = {}
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True) if folder.is_dir() else ():
        # A link back up would never end.
        above = {Path(parent).resolve(), *Path(parent).resolve().parents}
        folders[:] = [name for name in folders if name[0] != "." and Path(parent, name).resolve() not in above]
        present = set(names)
        for name in names:
            if name.endswith(store.TOOLS_OF_VERSION_1):
                name = name.removesuffix(store.TOOLS_OF_VERSION_1) + ".json"
                if f"{name}.gz" in present:
                    continue
            if name[0] != "." and (plain := name.removesuffix(".gz")).endswith(_SUFFIXES):
                key = Path(parent, name if plain in present else plain).relative_to(folder).as_posix()
                found[key] = Path(parent, name)
    return found


def _check_out(ref: str, folder: Path, copy: Path) -> Path:
    """Returns the folder's place in the copy. Git's filters run, as LFS needs, and the user's index is left alone."""
    start = next(path for path in (folder, *folder.parents) if path.is_dir())
    environment = {**os.environ, "GIT_INDEX_FILE": str(copy.with_name("git-index")), "GIT_LITERAL_PATHSPECS": "1"}

    def git(*words: str, at: Path, given: bytes = b"", failure: str = "") -> bytes:
        command = ["git", "-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false", *words]
        try:
            done = subprocess.run(command, cwd=at, env=environment, input=given, capture_output=True, check=False)
        except FileNotFoundError:
            raise UsageError("--git needs the git command, which is not on the PATH") from None
        if done.returncode:
            said = os.fsdecode(done.stderr).strip().partition("\n")[0].removeprefix("fatal: ")
            raise UsageError(failure or f"cannot compare {files.shown(folder)} with {ref}: {said}")
        return done.stdout

    top = Path(os.fsdecode(git("rev-parse", "--show-toplevel", at=start).rstrip(b"\r\n"))).resolve()
    unknown = f"git knows no commit {ref!r}; in a shallow clone, fetch it first"
    found = git("rev-parse", "--verify", "--end-of-options", ref, at=top, failure=unknown).decode().strip()
    git("read-tree", found, at=top, failure=unknown)
    inside = folder.relative_to(top)
    listed = git("ls-files", "-z", "--", inside.as_posix(), at=top).split(b"\0")
    wanted = [name for name in listed if os.fsdecode(name).removesuffix(".gz").endswith(_SUFFIXES)]
    git("checkout-index", "-z", "--stdin", f"--prefix={copy.as_posix()}/", at=top, given=b"\0".join(wanted))
    return inside
