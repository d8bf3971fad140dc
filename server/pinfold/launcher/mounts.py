"""Building a program's root from a list of mounts. A command may have shaped any directory on the way."""

import errno
import os
import stat
import struct
from collections.abc import Iterable
from contextlib import suppress
from typing import assert_never

from . import linux, wire
from .protocol import Mount, MountKind

MS_PRIVATE, MS_SLAVE, MS_SHARED = 1 << 18, 1 << 19, 1 << 20
_MS_RDONLY, _MS_NOSUID, _MS_NODEV, _MS_REMOUNT, _MS_REC = 1, 2, 4, 32, 0x4000
_MOUNT_ATTR_RDONLY, _MOUNT_ATTR_NOSUID, _MOUNT_ATTR_NODEV, _MOUNT_ATTR_NOEXEC = 1, 2, 4, 8
_AT_EMPTY_PATH, _AT_RECURSIVE = 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH, _MOVE_MOUNT_T_EMPTY_PATH, _MNT_DETACH = 1, 0x4, 0x40, 2
_RESOLVE_NO_SYMLINKS, _RESOLVE_BENEATH = 0x4, 0x8
_BIND_ATTRIBUTES = {
    MountKind.READ: _MOUNT_ATTR_RDONLY | _MOUNT_ATTR_NOSUID | _MOUNT_ATTR_NODEV,
    MountKind.WRITE: _MOUNT_ATTR_NOSUID | _MOUNT_ATTR_NODEV,
    # A read-only mount stops chmod, but not writing to the device.
    MountKind.DEVICE: _MOUNT_ATTR_RDONLY | _MOUNT_ATTR_NOSUID | _MOUNT_ATTR_NOEXEC,
}
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
_DEVICE_SYMLINKS = {"fd": "/proc/self/fd", "ptmx": "pts/ptmx"} | {
    name: f"/proc/self/fd/{number}" for number, name in enumerate(("stdin", "stdout", "stderr"))
}
# Files in /proc about the whole machine, which uid 0 can read with no capability.
_KERNEL_FILES = ("cmdline", "keys", "kpagecgroup", "kpagecount", "kpageflags", "slabinfo", "timer_list", "vmallocinfo")


def mount(fstype: str, place: str, options: str = "", *, devices: bool = False) -> None:
    """An error has `fstype` as its filename, by which the server tells that overlays don't work here."""
    linux.syscall("mount", fstype, place, fstype, _MS_NOSUID | (0 if devices else _MS_NODEV), options, about=fstype)


def mount_overlay(lowerdir: int, upperdir: str, place: str) -> None:
    """Creates `upperdir`, and a workdir beside it."""
    live = os.fstat(lowerdir)
    workdir = f"{upperdir}-work"
    for directory in (upperdir, workdir):
        os.mkdir(directory, 0o700)
    # The overlay's top takes its owner and mode from the upperdir.
    with suppress(OSError):
        os.chown(upperdir, live.st_uid, live.st_gid)
    os.chmod(upperdir, stat.S_IMODE(live.st_mode))
    # Named by descriptor, a path needs no escapes.
    own = [os.open(directory, os.O_PATH) for directory in (upperdir, workdir)]
    layers = "lowerdir=/proc/self/fd/{},upperdir=/proc/self/fd/{},workdir=/proc/self/fd/{}".format(lowerdir, *own)
    try:
        # Unless it is volatile, unmounting syncs the whole filesystem.
        mount("overlay", place, f"{layers},userxattr,volatile")
    finally:
        wire.close_all(own)


def freeze(place: str) -> None:
    """Make a filesystem read-only through all its mounts. Fails with EBUSY while a file is open for writing."""
    linux.syscall("mount", None, place, None, _MS_REMOUNT | _MS_RDONLY | _MS_NOSUID | _MS_NODEV, None)


def freeze_mount(tree: int) -> None:
    """As `freeze`, for one mount of a filesystem that others go on writing."""
    set_attributes(tree, _MOUNT_ATTR_RDONLY)


def set_attributes(descriptor: int, attributes: int = 0, propagation: int = 0, *, recursive: bool = True) -> None:
    settings = struct.pack("4Q", attributes, 0, propagation, 0)
    flags = _AT_EMPTY_PATH | (_AT_RECURSIVE if recursive else 0)
    linux.syscall("mount_setattr", descriptor, "", flags, settings, len(settings))


def propagate(path: str, propagation: int) -> None:
    linux.syscall("mount", None, path, None, propagation | _MS_REC, None)


def new_namespace(propagation: int = MS_SLAVE) -> None:
    """Nothing that is mounted or unmounted in it reaches the one that it was copied from."""
    linux.syscall("unshare", linux.CLONE_NEWNS)
    propagate("/", propagation)


def open_beneath(base: int, path: str) -> int:
    """An O_PATH descriptor. No symlink is followed, so a command can't redirect a mount by swapping one in."""
    how = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_NO_SYMLINKS | _RESOLVE_BENEATH)
    return linux.syscall("openat2", base, path.lstrip("/") or ".", how, len(how), about=path)


def clone(source: str | int, kind: MountKind) -> int:
    """A detached copy of the mounts at `source`, which is a path or a descriptor."""
    base, path = (source, "") if isinstance(source, int) else (linux.AT_FDCWD, source)
    flags = _OPEN_TREE_CLONE | os.O_CLOEXEC | _AT_RECURSIVE | _AT_EMPTY_PATH
    tree = linux.syscall("open_tree", base, path, flags, about=path)
    set_attributes(tree, _BIND_ATTRIBUTES[kind], MS_SLAVE)
    return tree


def attach(tree: int, place: int) -> None:
    """Closes both descriptors."""
    try:
        linux.syscall("move_mount", tree, "", place, "", _MOVE_MOUNT_F_EMPTY_PATH | _MOVE_MOUNT_T_EMPTY_PATH)
    finally:
        os.close(tree)
        os.close(place)


def bind(source: str, place: str, kind: MountKind) -> None:
    attach(clone(source, kind), os.open(place, os.O_PATH))


def mask(stage: str, directory: str, paths: Iterable[str]) -> None:
    """Cover each of `paths` in `directory` with an empty file or directory. An unreadable one would make tools fail."""
    base = os.open(directory, os.O_PATH)
    for path in paths:
        try:
            place = open_beneath(base, path)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):  # with these, there is nothing to cover
                raise
        else:
            attach(clone(f"{stage}/void" if _is_directory(place) else f"{stage}/blank", MountKind.READ), place)
    os.close(base)


def prepare_stage(stage: str) -> None:
    """Once, in the launcher: a tmpfs with the mount points that cells use, the empty masks, and /dev."""
    new_namespace()
    mount("tmpfs", stage, "mode=755")
    for name in ("root", "proc", "void", "tree0", "tree1", "dev", "dev/pts", "dev/shm"):
        os.mkdir(f"{stage}/{name}")
    for name in ("blank", *(f"dev/{device}" for device in _DEVICES)):
        os.mknod(f"{stage}/{name}", 0o644)
    for device in _DEVICES:
        with suppress(FileNotFoundError):
            bind(f"/dev/{device}", f"{stage}/dev/{device}", MountKind.DEVICE)
    for name, target in _DEVICE_SYMLINKS.items():
        os.symlink(target, f"{stage}/dev/{name}")


def stage_proc(stage: str) -> None:
    """In pid 1 of a cell. A program sees only the processes that it may ptrace, which are its own."""
    mount("proc", f"{stage}/proc", "hidepid=ptraceable")
    if os.geteuid() == 0:
        mask(stage, f"{stage}/proc", _KERNEL_FILES)


def enter_root(stage: str, mounts: Iterable[Mount], memory_mb: int) -> None:
    """Leave nothing in this mount namespace but `mounts`, /proc and /dev. Parents come first in `mounts`."""
    mount("tmpfs", f"{stage}/root", "mode=755")
    root = os.open(f"{stage}/root", os.O_PATH)
    _bind_into(root, "/proc", MountKind.READ, f"{stage}/proc")
    _bind_into(root, "/dev", MountKind.DEVICE, f"{stage}/dev")
    mount("devpts", f"{stage}/root/dev/pts", "newinstance,ptmxmode=666,mode=620", devices=True)
    mount("tmpfs", f"{stage}/root/dev/shm", f"mode=1777,size={memory_mb}m")
    tmpfs_mounts = [root]
    for place, kind, source in mounts:
        match kind:
            case MountKind.READ | MountKind.WRITE | MountKind.DEVICE:
                _bind_into(root, place, kind, source)
            case MountKind.DIRECTORY:
                tmpfs_mounts.append(_new_directory(root, place))
            case MountKind.SYMLINK:
                _symlink(root, place, source)
            case _:
                assert_never(kind)
    os.fchdir(root)
    # Read-only only now, since the mount points had to be created in them.
    for directory in tmpfs_mounts:
        set_attributes(directory, _MOUNT_ATTR_RDONLY, recursive=False)
        os.close(directory)
    # This stacks the old root on the new one. Unmounting it leaves no path to the host's files, as chroot would.
    linux.syscall("pivot_root", ".", ".")
    linux.syscall("umount2", ".", _MNT_DETACH)
    os.chdir("/")


def _bind_into(root: int, place: str, kind: MountKind, source: str) -> None:
    try:
        tree = clone(source, kind)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return  # it has vanished, or the user could not have reached it either
    attach(tree, _mount_point(root, place, _is_directory(tree)))


def _new_directory(root: int, place: str) -> int:
    point = _mount_point(root, place, directory=True)
    mount("tmpfs", f"/proc/self/fd/{point}", "mode=755")
    os.close(point)
    return open_beneath(root, place)


def _symlink(root: int, place: str, target: str) -> None:
    parent, name = os.path.split(place)
    directory = _mount_point(root, parent, directory=True)
    with suppress(FileExistsError):
        os.symlink(target, name, dir_fd=directory)
        if os.path.isfile(place):
            _cover_with_original(place, target, directory)
    os.close(directory)


def _cover_with_original(symlink: str, target: str, directory: int) -> None:
    """uv starts a Python to ask about it whenever a symlink to it has a new inode, as a copy has in every root."""
    with suppress(OSError):
        original = os.open(symlink, os.O_PATH | os.O_NOFOLLOW)
        try:
            if os.readlink("", dir_fd=original) == target:
                copy = os.open(os.path.basename(symlink), os.O_PATH | os.O_NOFOLLOW, dir_fd=directory)
                attach(clone(original, MountKind.READ), copy)
        finally:
            os.close(original)


def _mount_point(root: int, place: str, directory: bool) -> int:
    """Made if it is missing. What a command left there of another kind is moved aside."""
    with suppress(OSError):
        found = open_beneath(root, place)
        if _is_directory(found) == directory:
            return found
        os.close(found)
    parent, name = os.path.split(place)
    above = _mount_point(root, parent, directory=True)
    try:
        with suppress(FileNotFoundError, FileExistsError):
            mode = os.lstat(name, dir_fd=above).st_mode
            if stat.S_ISLNK(mode) or stat.S_ISDIR(mode) != directory:
                os.rename(name, f"{name}.{os.urandom(4).hex()}", src_dir_fd=above, dst_dir_fd=above)
        with suppress(FileExistsError):  # another cell was faster
            os.mkdir(name, dir_fd=above) if directory else os.mknod(name, 0o644, dir_fd=above)
        return open_beneath(above, name)
    finally:
        os.close(above)


def _is_directory(descriptor: int) -> bool:
    return stat.S_ISDIR(os.fstat(descriptor).st_mode)
