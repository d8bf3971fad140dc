"""The root handle. A path is resolved, judged, and then reached from the root's descriptor through no symlink."""

import errno
import os
import re
import stat
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache
from pathlib import Path

from pinfold.filesystem import read_small
from pinfold.guard.changes import Entry, Kind, is_git_data
from pinfold.guard.decision import Code, Refusal
from pinfold.guard.globs import fold
from pinfold.guard.paths import is_beneath, outside_root
from pinfold.store.blobs import digest_of
from pinfold.store.directories import StateDirectories

STAGING_PATTERN = ".pinfold-staged*.tmp"
_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_DRIVE_OR_URL = re.compile(r"[A-Za-z]:[\\/]|file:/")
_NOTHING_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EILSEQ)


class Root:
    def __init__(self, path: str) -> None:
        self.path = path
        self._descriptor = os.open(path, _DIRECTORY)
        self._longest_path = os.pathconf(path, "PC_PATH_MAX")

    @cached_property
    def staging_name(self) -> str:
        """One name serves under the root's lock. Linked worktrees and nested roots share directories, but no lock."""
        return STAGING_PATTERN.replace("*", f"-{digest_of(os.fsencode(self.path))[:12]}")

    def close(self) -> None:
        os.close(self._descriptor)

    def resolve(self, name: str) -> str:
        """`name` relative to the root, with its symlinks followed; empty for the root itself."""
        if "\0" in name:
            raise Refusal(Code.INVALID_ARGUMENTS, "a path holds a NUL character", hint="remove it")
        if len(os.fsencode(os.path.join(self.path, name))) >= self._longest_path:
            reason = (
                f"the path `{name[:60]}…` is longer than the {self._longest_path - 1:,} bytes that the system takes"
            )
            raise Refusal(Code.INVALID_ARGUMENTS, reason, hint="use a shorter one")
        path = self._followed(name, name)
        stored = as_stored(self.path, path)
        return path if stored == path else as_stored(self.path, self._followed(stored, name))

    def require_file_name(self, given: str, path: str) -> None:
        """Refuse a name that would make a file other than the one meant. `path` is `given`, resolved."""
        if not path or given.rpartition("/")[2] in ("", ".", ".."):
            raise names_a_directory(given)
        first, backslash, _ = path.partition("\\")
        is_foreign = _DRIVE_OR_URL.match(given) or (backslash and os.path.isdir(self.location(first)))
        if is_foreign and not os.path.lexists(self.location(path)):
            hint = "give it relative to the repo, with `/` between folders"
            raise Refusal(Code.INVALID_ARGUMENTS, f"`{given}` is a Windows path or a URL", hint=hint)

    @contextmanager
    def directory(self, path: str) -> Iterator[int]:
        """A descriptor of the directory at a resolved path. A symlink on the way is NotADirectoryError."""
        descriptor, parts = self._start(path)
        try:
            for part in parts:
                descriptor, above = _open_directory(part, descriptor), descriptor
                os.close(above)
            yield descriptor
        finally:
            os.close(descriptor)

    @contextmanager
    def opened(self, path: str, *, or_directory: bool = False) -> Iterator[int]:
        """A descriptor to read the regular file at a resolved path. Pipes and devices are never waited on."""
        parent, _, name = (path or ".").rpartition("/")
        with self.directory(parent) as directory:
            _require_regular(path, os.stat(name, dir_fd=directory, follow_symlinks=False), or_directory)
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=directory)
        try:
            _require_regular(path, os.fstat(descriptor), or_directory)
            yield descriptor
        finally:
            os.close(descriptor)

    def entry(self, path: str, *, digest: bool = True, exact: bool = False) -> Entry | None:
        """What stands at `path` now. With `exact`, not what a volume that ignores case holds in another spelling."""
        if exact and not self.is_stored_as(path):
            return None
        parent, _, name = path.rpartition("/")
        try:
            with self.directory(parent) as directory:
                status = os.stat(name or ".", dir_fd=directory, follow_symlinks=False)
                if stat.S_ISLNK(status.st_mode):
                    return Entry(Kind.SYMLINK, target=os.readlink(name, dir_fd=directory))
        except OSError as error:
            if error.errno not in _NOTHING_THERE:
                raise
            return None
        mode = stat.S_IMODE(status.st_mode)
        if not stat.S_ISREG(status.st_mode):
            return Entry(Kind.DIRECTORY if stat.S_ISDIR(status.st_mode) else Kind.SPECIAL, mode)
        source = self.location(path)
        content = digest_of(source) if digest else ""
        return Entry(Kind.FILE, mode, content, size=status.st_size, mtime_ns=status.st_mtime_ns, source=source)

    def location(self, path: str) -> str:
        """The absolute path of a change's path."""
        common = self._outside_git_directory(path)
        return f"{common}/{path.removeprefix('.git/')}" if common else f"{self.path}/{path}"

    def is_stored_as(self, path: str) -> bool:
        """False if the volume holds it, or a directory above it, in another case."""
        common = self._outside_git_directory(path)
        top, inside = (str(common), path.removeprefix(".git/")) if common else (self.path, path)
        return _composed(as_stored(top, inside)) == _composed(inside)  # HFS+ decomposes every name

    def _respelled(self, real: str) -> str:
        """`real` with the root spelt our way, if it names the root in another case."""
        start = "/".join(real.split("/")[: self.path.count("/") + 1])
        with suppress(OSError):
            if start != self.path and fold(start) == fold(self.path) and os.path.samefile(start, self.path):
                return self.path + real.removeprefix(start)
        return real

    def _followed(self, path: str, given: str) -> str:
        is_plain = self._is_plain(path)
        real = f"{self.path}/{path}" if is_plain else self._respelled(os.path.realpath(os.path.join(self.path, path)))
        if given.startswith("~/") or not is_beneath(real, self.path):
            raise outside_root(given, self.path).refusal()
        return real[len(self.path) + 1 :]

    def _is_plain(self, path: str) -> bool:
        """Relative, and with nothing in it to resolve: the usual case, which spares looking at the root's own path."""
        reached = self.path
        for part in path.split("/"):
            if part in ("", ".", "..") or os.path.islink(reached := f"{reached}/{part}"):
                return False
        return True

    def _start(self, path: str) -> tuple[int, list[str]]:
        parts = path.split("/") if path else []
        if ".." in parts:
            raise outside_root(path, self.path).refusal()
        if common := self._outside_git_directory(f"{path}/"):
            return os.open(common, _DIRECTORY), parts[1:]
        return os.dup(self._descriptor), parts

    def _outside_git_directory(self, path: str) -> Path | None:
        directories = find_git_directories(self.path) if is_git_data(path) else None
        return directories[1] if directories and not is_beneath(str(directories[1]), self.path) else None


def names_a_directory(path: str) -> Refusal:
    return Refusal(Code.INVALID_ARGUMENTS, f"`{path}` names a folder", hint="name a file in it")


def _open_directory(name: str, above: int) -> int:
    try:
        return os.open(name, _DIRECTORY, dir_fd=above)
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), name) from None
        raise


def _require_regular(path: str, status: os.stat_result, or_directory: bool) -> None:
    if stat.S_ISREG(status.st_mode) or (or_directory and stat.S_ISDIR(status.st_mode)):
        return
    if stat.S_ISDIR(status.st_mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if stat.S_ISLNK(status.st_mode):
        raise Refusal(Code.CONFLICT, f"`{path}` is a link that loops, or became one during the call", hint="try again")
    raise Refusal(Code.NOT_TEXT, f"`{path}` is a pipe, socket or device, not a file")


def find_top_level(directory: str) -> Path | None:
    start = Path(directory)
    return next((path for path in (start, *start.parents) if os.path.lexists(path / ".git")), None)


def find_git_directories(root: str) -> tuple[Path, Path] | None:
    if not (top := find_top_level(root)):
        return None
    own = top / ".git"
    own = (own if own.is_dir() else top / read_pointer(own).removeprefix("gitdir: ")).resolve()
    if not (own / "HEAD").is_file():
        return None
    return own, (own / read_pointer(own / "commondir")).resolve()


def read_pointer(path: Path) -> str:
    """The text of one of git's one-line files, such as `HEAD` or `commondir`."""
    return os.fsdecode(read_small(path).partition(b"\0")[0]).strip()


@lru_cache
def ignores_case(root: str) -> bool:
    """Whether the root's volume does. In an empty root, the root's own name tells."""
    names = [name for name in names_in(root) if name.isascii() and name != name.swapcase()]
    directory, name = (root, names[0]) if names else os.path.split(root)
    return name.swapcase() not in names_in(directory) and os.path.lexists(f"{directory}/{name.swapcase()}")


def twins(paths: Iterable[str]) -> set[str]:
    """Those that differ from another only in case, as the two names of a rename can. Ask for their `exact` entries."""
    first: dict[str, str] = {}
    found: set[str] = set()
    for path in paths:
        if (other := first.setdefault(fold(path), path)) != path:
            found |= {other, path}
    return found


def real_root(directory: str | Path) -> str:
    """The one name of a root, by which its state is found: with no symlink, and in the case that the volume has."""
    real = os.path.realpath(directory)
    stored = stored_path(real)
    # What an earlier release kept under the owner's spelling stays in use.
    return real if stored != real and StateDirectories.of(real).worktree.exists() else stored


def stored_path(real: str) -> str:
    return "/" + as_stored("", real[1:])


def as_stored(root: str, path: str) -> str:
    """`path` as its directories spell it, so that one file has one name: in case, and in Unicode's normal form."""
    stored = root
    for name in path.split("/") if path else ():
        if not name.isascii() or os.path.lexists(f"{stored}/{name.swapcase()}"):
            name = _stored_name(stored or "/", name)
        stored = f"{stored}/{name}"
    return stored[len(root) + 1 :]


def _stored_name(directory: str, name: str) -> str:
    names = names_in(directory)
    if name in names:
        return name
    # A name that opens without being listed was folded by the filesystem.
    key = fold if os.path.lexists(f"{directory}/{name}") else _composed
    alike = [other for other in names if key(other) == key(name)]
    return alike[0] if len(alike) == 1 else name


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def names_in(directory: str) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []
