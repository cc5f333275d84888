"""Process 1 of a `local` sandbox, before it becomes the sandbox's own program.

`unshare` starts this file in new namespaces. It mounts the sandbox's file system, moves into it,
drops the privileges to undo that, and executes the program. It runs once for every sandbox, so it
imports next to nothing, and takes its plan from a marshalled file.
"""

import ctypes
import marshal
import os
import sys

_libc = ctypes.CDLL(None, use_errno=True)
# From Linux's headers. The modules that have some of them, such as `socket`, are slow to import.
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_BIND, MS_REC = 1, 2, 4, 8, 4096, 16384
SYS_MOUNT_SETATTR, AT_FDCWD, AT_RECURSIVE, MNT_DETACH = 442, -100, 0x8000, 2
SYS_KEYCTL, KEYCTL_JOIN_SESSION_KEYRING = {"x86_64": 250, "aarch64": 219}, 1
AF_INET, SOCK_DGRAM, SIOCSIFFLAGS, IFF_UP, IFF_RUNNING = 2, 2, 0x8914, 0x1, 0x40
PR_SET_SECCOMP, PR_CAPBSET_READ, PR_CAPBSET_DROP, PR_SET_NO_NEW_PRIVS = 22, 23, 24, 38
BPF_LOAD, BPF_JUMP_IF_EQUAL, BPF_RETURN = 0x20, 0x15, 0x06
SECCOMP_MODE_FILTER, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO = 2, 0x7FFF0000, 0x50000
# Each processor's AUDIT_ARCH, and its system calls that change a file's or a process's owner:
# the chown family, set[re[s]]uid, set[re[s]]gid and setgroups.
_OWNER_CALLS = {
    "x86_64": (0xC000003E, (92, 93, 94, 260, 105, 113, 117, 106, 114, 119, 116)),
    "aarch64": (0xC00000B7, (54, 55, 146, 145, 147, 144, 143, 149, 159)),
}
RLIMIT_NPROC, SIG_SETMASK, NSIG = 6, 2, 65
# Docker's default capabilities, less those for devices, raw sockets, chroot and setting others:
# CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID, NET_BIND_SERVICE.
_KEPT_CAPABILITIES = {0, 1, 3, 4, 5, 6, 7, 10}
# What Docker puts into every container, and programs have come to expect.
_FILES = {"/.dockerenv": b"", "/etc/hostname": b"sandbox\n"}
_FILES_WITHOUT_NETWORK = {
    "/etc/hosts": b"127.0.0.1\tlocalhost sandbox\n::1\tlocalhost ip6-localhost ip6-loopback\n",
    "/etc/resolv.conf": b"nameserver 127.0.0.1\n",
}


def _check(status: int, doing: str) -> None:
    if status < 0:
        raise OSError(f"cannot {doing}: {os.strerror(ctypes.get_errno())}")


def _mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    names = map(os.fsencode, (source, target, kind))
    status = _libc.mount(*names, ctypes.c_ulong(flags), options.encode())
    _check(status, f"mount {kind or source} on {target}")


def _mount_new(kind: str, target: str, flags: int = 0, options: str = "") -> None:
    os.makedirs(target, exist_ok=True)
    _mount(kind, target, kind, flags, options)


def _prepare_target(target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    if os.path.islink(target):  # an image's link would be followed on the host
        os.unlink(target)


def _bind_read_only(source: str, target: str) -> None:
    """Bind read-only, mounts beneath included. Devices still work, but cannot be altered."""
    _prepare_target(target)
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
    elif not os.path.exists(target):
        os.close(os.open(target, os.O_CREAT))
    _mount(source, target, flags=MS_BIND | MS_REC)
    _make_read_only(target)


def _make_read_only(target: str) -> None:
    mount_attr = (ctypes.c_uint64 * 4)(MS_RDONLY | MS_NOSUID)
    path, size = os.fsencode(target), ctypes.c_size_t(ctypes.sizeof(mount_attr))
    status = _libc.syscall(SYS_MOUNT_SETATTR, AT_FDCWD, path, AT_RECURSIVE, mount_attr, size)
    _check(status, f"make {target} read-only (Linux 5.12 or newer is needed)")


def _mount_overlay(target: str, lowers: list[str], upper: str, work: str) -> None:
    for folder in (target, upper, work):
        os.makedirs(folder, exist_ok=True)
    # Named by descriptor: a path may hold "," or ":", and would show in the sandbox's mount table.
    names = [f"/proc/self/fd/{os.open(path, os.O_PATH)}" for path in (upper, work, *lowers)]
    upper, work, *lowers = names
    options = f"lowerdir={':'.join(lowers)},upperdir={upper},workdir={work},userxattr,volatile"
    _mount("overlay", target, "overlay", MS_NOSUID | MS_NODEV, options)


def _mount_devices(root: str) -> None:
    _mount_new("tmpfs", f"{root}/dev", MS_NOSUID, "mode=755,size=16m")
    for name in ("null", "zero", "full", "random", "urandom", "tty"):
        _bind_read_only(f"/dev/{name}", f"{root}/dev/{name}")
    _mount_new(
        "devpts", f"{root}/dev/pts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=666,mode=620"
    )
    _mount_new("tmpfs", f"{root}/dev/shm", MS_NOSUID | MS_NODEV, "mode=1777,size=256m")
    try:
        _mount_new("mqueue", f"{root}/dev/mqueue", MS_NOSUID | MS_NODEV | MS_NOEXEC)
    except OSError:  # a kernel without message queues
        os.rmdir(f"{root}/dev/mqueue")
    os.symlink("pts/ptmx", f"{root}/dev/ptmx")
    os.symlink("/proc/self/fd", f"{root}/dev/fd")
    for number, name in enumerate(("stdin", "stdout", "stderr")):
        os.symlink(f"/proc/self/fd/{number}", f"{root}/dev/{name}")


def _mount_proc_and_sys(root: str) -> None:
    _mount_new("proc", f"{root}/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC)
    # When the harness runs as root, so does the sandbox, and these would obey it.
    for name in ("sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi"):
        if os.path.exists(path := f"{root}/proc/{name}"):
            _bind_read_only(path, path)
    if os.path.exists(path := f"{root}/proc/keys"):
        _bind_read_only("/dev/null", path)
    try:
        _mount_new("sysfs", f"{root}/sys", MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC)
    except OSError:  # it takes a network of our own, and a host that has covered none of its /sys
        if os.path.isdir(path := "/sys/devices/system/cpu"):
            _bind_read_only(path, root + path)
    for name in ("firmware", "devices/virtual/powercap"):  # as Docker covers them
        if os.path.isdir(path := f"{root}/sys/{name}"):
            _mount_new("tmpfs", path, MS_RDONLY)


def _write_files(root: str, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        _prepare_target(root + name)
        with open(root + name, "wb") as file:
            file.write(content)
    if not os.path.lexists(f"{root}/etc/mtab"):
        os.symlink("/proc/mounts", f"{root}/etc/mtab")


def _loopback_up() -> None:
    descriptor = _libc.socket(AF_INET, SOCK_DGRAM, 0)
    name, flags = b"lo".ljust(16, b"\0"), bytes(ctypes.c_short(IFF_UP | IFF_RUNNING))
    ifreq = ctypes.create_string_buffer(name + flags, 40)
    _check(_libc.ioctl(descriptor, ctypes.c_ulong(SIOCSIFFLAGS), ifreq), "start the loopback")
    os.close(descriptor)


def _drop_privileges() -> None:
    if keyctl := SYS_KEYCTL.get(os.uname().machine):  # leave the user's keyring, and its tickets
        _libc.syscall(keyctl, KEYCTL_JOIN_SESSION_KEYRING, None)
    for capability in set(range(64)) - _KEPT_CAPABILITIES:
        if _libc.prctl(PR_CAPBSET_READ, capability, 0, 0, 0) == 1:
            _check(_libc.prctl(PR_CAPBSET_DROP, capability, 0, 0, 0), "drop a capability")
    _check(_libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "refuse new privileges")


def _ignore_changes_of_owner() -> None:
    """Let calls that name another user succeed and do nothing, as there is only one user here.

    Package managers make such calls, and stop if they fail.
    """
    if os.path.isdir("/etc/apt/apt.conf.d"):  # apt would notice that it is still root
        with open("/etc/apt/apt.conf.d/99single-user", "wb") as file:
            file.write(b'APT::Sandbox::User "root";\n')
    if os.uname().machine not in _OWNER_CALLS:
        return
    processor, calls = _OWNER_CALLS[os.uname().machine]
    steps = [  # operation, steps to skip if true, steps to skip if false, operand
        (BPF_LOAD, 0, 0, 4),  # the processor
        (BPF_JUMP_IF_EQUAL, 0, len(calls) + 1, processor),
        (BPF_LOAD, 0, 0, 0),  # the call
        *((BPF_JUMP_IF_EQUAL, len(calls) - place, 0, call) for place, call in enumerate(calls)),
        (BPF_RETURN, 0, 0, SECCOMP_RET_ALLOW),
        (BPF_RETURN, 0, 0, SECCOMP_RET_ERRNO),  # with error number 0, which is success
    ]
    packed = [code | yes << 16 | no << 24 | operand << 32 for code, yes, no, operand in steps]
    program = (ctypes.c_uint64 * len(packed))(*packed)
    sock_fprog = (ctypes.c_uint64 * 2)(len(packed), ctypes.addressof(program))
    _check(_libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, sock_fprog, 0, 0), "filter calls")


def _reset_signals() -> None:
    """Restore default handlers. Tests could fail by what Python, `nohup` or `&` ignores."""
    for number in range(1, NSIG):
        _libc.signal(number, None)
    _libc.sigprocmask(SIG_SETMASK, ctypes.create_string_buffer(128), None)


def main(plan_file: str) -> None:
    with open(plan_file, "rb") as file:
        plan = marshal.load(file)
    os.umask(0o022)
    root = plan["root"]
    for kind, target, *details in plan["mounts"]:
        if kind == "overlay":
            _mount_overlay(root + target, *details)
        elif kind == "show":
            _bind_read_only(details[0], root + target)
        elif os.path.isdir(root + target):
            _mount_new("tmpfs", root + target, MS_NOSUID | MS_NODEV, "mode=755,size=1m")
        elif os.path.isfile(root + target):
            _bind_read_only("/dev/null", root + target)
    _mount_devices(root)
    _mount_proc_and_sys(root)
    _libc.sethostname(b"sandbox", 7)
    if not plan["network"]:
        _loopback_up()
    _write_files(root, _FILES if plan["network"] else _FILES | _FILES_WITHOUT_NETWORK)
    if plan["read_only"]:
        _make_read_only(root)
        for folder in ("tmp", "dev/shm"):
            _mount_new("tmpfs", f"{root}/{folder}", MS_NOSUID | MS_NODEV, "mode=1777,size=256m")
    os.chdir(root)
    _check(_libc.pivot_root(b".", b"."), "change the root")
    _check(_libc.umount2(b".", MNT_DETACH), "detach the host's file system")
    os.chdir("/")
    if plan["processes"]:
        _libc.setrlimit(RLIMIT_NPROC, (ctypes.c_ulong * 2)(plan["processes"], plan["processes"]))
    _drop_privileges()
    if plan["ignore_owners"]:
        _ignore_changes_of_owner()
    _reset_signals()
    program = plan["argv"][0]
    for folder in plan["env"]["PATH"].split(":"):
        if os.access(path := os.path.join(folder, program), os.X_OK):
            os.execve(path, plan["argv"], plan["env"])
    raise OSError(f"the image has no {program}")


if __name__ == "__main__":
    try:
        main(sys.argv[1])
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(125)  # as `env` and `docker run` do when they cannot start the program
