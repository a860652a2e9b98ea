"""Turns itself into a command that is tied to its parent's life. `processes.start` runs it.

It is run as a script with no site packages, so it imports only the standard library.
"""

import ctypes
import os
import select
import signal
import sys

_PR_SET_PDEATHSIG = 1
_PR_SET_SECUREBITS = 28
_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE = 47, 2
_SECBIT_NO_SETUID_FIXUP = 4
_CAP_DAC_OVERRIDE, _CAP_DAC_READ_SEARCH = 1, 2
_CAPABILITY_VERSION_3 = 0x20080522
_CLONE_NEWUSER = 0x10000000

_libc = ctypes.CDLL(None, use_errno=True)


def main(parent: int, lifeline: int, death_signal: int, account: str, argv: list[str]) -> None:
    if lifeline >= 0:
        _leave_a_watcher(lifeline, death_signal)
    if account:
        how, uid, gid = account.split(":")
        (_switch_account if how == "switch" else _pose_as_account)(int(uid), int(gid))
    if lifeline < 0:
        _prctl(_PR_SET_PDEATHSIG, death_signal)  # After the switch, which would clear it.
        if os.getppid() != parent:
            return
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execvp(argv[0], argv)


def _leave_a_watcher(lifeline: int, death_signal: int) -> None:
    """Only Linux signals an orphan. Elsewhere, a process waits for the parent's pipe to close."""
    command = os.getpid()
    if middle := os.fork():
        os.waitpid(middle, 0)
        os.close(lifeline)
        return
    try:
        if os.fork() == 0:  # Twice, so that the command finds no child that it did not start.
            os.setsid()
            os.dup2(lifeline, 0)
            os.closerange(1, min(os.sysconf("SC_OPEN_MAX"), 65536))
            while not select.select([0], [], [], 0.2)[0]:
                os.kill(command, 0)  # Raises once the command has ended by itself.
            os.kill(command, death_signal)
    finally:
        os._exit(0)


def _switch_account(uid: int, gid: int) -> None:
    """Gives up root, but on Linux keeps the right to pass through folders such as /root."""
    keeps_reach = sys.platform == "linux"
    if keeps_reach:
        try:
            # Also makes access(2), by which Postgres finds its programs, honour the capability.
            _prctl(_PR_SET_SECUREBITS, _SECBIT_NO_SETUID_FIXUP)
        except OSError:
            keeps_reach = False
    os.setgroups([])
    os.setgid(gid)
    os.setuid(uid)
    if keeps_reach:
        _keep_one_capability()


def _keep_one_capability() -> None:
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    for capability in (_CAP_DAC_READ_SEARCH, _CAP_DAC_OVERRIDE):  # Docker grants only the second.
        only = 1 << capability
        if _libc.capset(header, (ctypes.c_uint32 * 6)(only, only, only)) == 0:
            _prctl(_PR_CAP_AMBIENT, _PR_CAP_AMBIENT_RAISE, capability)
            return
    _check(_libc.capset(header, (ctypes.c_uint32 * 6)()))


def _pose_as_account(uid: int, gid: int) -> None:
    """For a user who may not become anyone else, a user namespace gives another number."""
    maps = {
        "setgroups": "deny",
        "uid_map": f"{uid} {os.geteuid()} 1",
        "gid_map": f"{gid} {os.getegid()} 1",
    }
    _check(_libc.unshare(_CLONE_NEWUSER))
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def _prctl(option: int, first: int, second: int = 0) -> None:
    _check(_libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))))


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]), sys.argv[4], sys.argv[5:])
    except OSError as error:
        who = " as a named user other than root" if sys.argv[4] else ""
        print(f"cannot run {sys.argv[5]}{who}: {error.strerror}", file=sys.stderr)
        sys.exit(127)
