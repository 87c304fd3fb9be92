"""Starting and stopping processes so that none outlives the tests."""

import ctypes
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

GRACE_SECONDS = 10
PR_SET_CHILD_SUBREAPER = 36


def restore_sigint():
    """A script's background jobs ignore SIGINT, and so would every process that a test starts.

    Prefect's worker then cannot be stopped, since it turns SIGTERM into SIGINT.
    """
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def adopt_orphans():
    """On Linux, a descendant whose parent dies becomes our child, and so stays in sight."""
    if sys.platform == "linux":
        assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0


def kill_descendants():
    """Kills the descendants that do not end soon by themselves, and returns their commands."""
    commands = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            # Python's own helper for multiprocessing ends when we do.
            if "resource_tracker" not in (command := " ".join(process.cmdline())):
                commands[process] = command
    _, alive = psutil.wait_procs(commands, timeout=GRACE_SECONDS)
    for process in alive:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(alive, timeout=10)
    return [commands[process] for process in alive]


@contextmanager
def running(*arguments, **options):
    """A Python process that is stopped afterwards. If SIGTERM does not do that, the test fails."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(60)
            finally:
                process.kill()
