"""A second file with all that the first has, or a second name where that will do."""

import os
from contextlib import suppress


def _copy_file(source: int, name: str, directory: int | None = None, *, sync: bool = False) -> None:
    """Make a new file with the content, mode, times, owner and extended attributes of an open one."""
    status = os.fstat(source)
    copy = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory)
    try:
        offset = 0
        while sent := os.sendfile(copy, source, offset, 2**30):
            offset += sent
        with suppress(OSError):
            if (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid()):
                os.fchown(copy, status.st_uid, status.st_gid)
            for attribute in set(os.listxattr(source)) - {"security.capability"}:
                os.setxattr(copy, attribute, os.getxattr(source, attribute))
        os.fchmod(copy, status.st_mode & 0o777)
        os.utime(copy, ns=(status.st_atime_ns, status.st_mtime_ns))
        if sync:
            os.fsync(copy)
    except BaseException:
        os.unlink(name, dir_fd=directory)
        raise
    finally:
        os.close(copy)


def duplicate(
    name: str, directory: int | None, new_name: str, new_directory: int | None, *, link: bool, sync: bool = False
) -> bool:
    """With `link`, a hard link will do, which takes no room. Returns whether it is a copy, as it is across mounts."""
    with suppress(OSError):
        if link:
            os.link(name, new_name, src_dir_fd=directory, dst_dir_fd=new_directory, follow_symlinks=False)
            return False
    source = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory)
    try:
        _copy_file(source, new_name, new_directory, sync=sync)
    finally:
        os.close(source)
    return True
