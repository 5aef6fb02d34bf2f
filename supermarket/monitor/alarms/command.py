"""The alarm's command, run one at a time under a supervisor that outlives the monitor.

The supervisor is this file, run as a program. It holds the lock and keeps the time limit, so both last across a
restart of the monitor.
"""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

_LOCK = ".command.lock"
_FAILURE = ".command.failure"
_SECONDS_TO_END = 10


class AlarmCommand:
    """The command ``words``, which runs in ``folder``. Its lock and its failure message lie in ``state``."""

    def __init__(self, words: Sequence[str], timeout_minutes: float, folder: Path, state: Path) -> None:
        self._supervised = [sys.executable, __file__, str(state), str(timeout_minutes), *words]
        self._folder = folder
        self._state = state
        self._supervisor: subprocess.Popen[bytes] | None = None

    def start(self, details: bytes) -> int:
        """Start it with ``details`` on its input. Returns the process id that ends it when it gets SIGTERM."""
        with tempfile.TemporaryFile() as file:
            file.write(details)
            file.seek(0)
            # In a session of its own, Ctrl-C and a closed terminal end the monitor alone.
            self._supervisor = subprocess.Popen(self._supervised, stdin=file, cwd=self._folder, start_new_session=True)
        return self._supervisor.pid

    def is_running(self) -> bool:
        """Whether it is still running, from this monitor or from an earlier one."""
        if self._supervisor and self._supervisor.poll() is None:
            return True
        try:
            with FileLock(self._state / _LOCK, timeout=0):
                return False
        except Timeout:
            return True

    def take_failure(self) -> str | None:
        """Why the last run failed, if it did. Each failure is given once."""
        file = self._state / _FAILURE
        if not file.exists() or self.is_running():
            return None
        failure = file.read_text(encoding="utf-8", errors="replace")
        file.unlink()
        return failure


def _supervise(state: Path, timeout_minutes: float, words: Sequence[str]) -> None:
    """Run the command while holding the lock, and leave a message in ``state`` if it fails."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with FileLock(state / _LOCK):
        if failure := _run(words, timeout_minutes):
            (state / _FAILURE).write_text(f"The alarm's command {failure}.", encoding="utf-8")


def _run(words: Sequence[str], timeout_minutes: float) -> str | None:
    """Run the command to its end. Returns how it failed, as the rest of "The command ...", or ``None``."""
    try:
        process = subprocess.Popen(words, start_new_session=True)
    except OSError as error:
        return f"could not start: {error.strerror}"
    try:
        status = process.wait(60 * timeout_minutes)
    except subprocess.TimeoutExpired:
        _end_with_children(process)
        return f"was ended after {timeout_minutes:g} minutes. If it needs longer, raise alarm.timeout_minutes"
    except KeyboardInterrupt:
        _end_with_children(process)
        return "was ended by a signal"
    return f"ended with status {status}" if status else None


def _end_with_children(process: subprocess.Popen[bytes]) -> None:
    if sys.platform == "win32":  # It has no process groups.
        process.kill()
        return
    for number in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(_SECONDS_TO_END)


if __name__ == "__main__":
    _supervise(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3:])
