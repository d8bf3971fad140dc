"""A program's rename, made so that it replaces nothing but what the ledger has seen.

As in `guard/replacing.py`, the old file is swapped out, where no editor finds it any more, and looked at there.
"""

import errno
import os
from collections.abc import Callable
from typing import NamedTuple

from pinfold.guard.replacing import recovered_name
from pinfold.launcher import linux
from pinfold.store.write_logs import State

RENAME_NOREPLACE, RENAME_EXCHANGE = 1, 2


class Name(NamedTuple):
    directory: int
    name: str


def rename_to_free(old: Name, new: Name) -> bool:
    """False if something stands there."""
    try:
        if not renameat2(old, new, RENAME_NOREPLACE):
            rename(old, new)
    except FileExistsError:
        return False
    return True


def rename_over(old: Name, new: Name, staging: str, is_expected: Callable[[State | None], bool]) -> bool:
    """False if something else stands there, which then stays. `staging` is a name that recovery clears."""
    staged, is_done = Name(new.directory, staging), False
    rename(old, staged)
    ours = State.at(*staged)
    try:
        # In this order, the last thing that a file watcher hears of the name is that it is there.
        if not renameat2(new, staged, RENAME_EXCHANGE):
            if is_done := is_expected(State.at(*new)):
                rename(staged, new)
        elif is_done := is_expected(State.at(*staged)):
            os.unlink(staging, dir_fd=new.directory)
        else:
            renameat2(new, staged, RENAME_EXCHANGE)
    except FileNotFoundError:  # someone has removed it
        pass
    finally:
        if found := State.at(*staged):
            is_ours = ours is not None and found.inode == ours.inode
            if not (is_ours and rename_to_free(staged, old)):
                rename(staged, Name(new.directory, recovered_name(new.name)))
    return is_done


def rename(old: Name, new: Name) -> None:
    os.rename(old.name, new.name, src_dir_fd=old.directory, dst_dir_fd=new.directory)


def renameat2(old: Name, new: Name, flag: int) -> bool:
    """False where the filesystem lacks the flag. The syscall itself, since musl has no wrapper."""
    try:
        linux.syscall("renameat2", *old, *new, flag)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP):
            raise
        return False
    return True
