"""File locks that hold across a cluster's nodes, and a check that they really do."""

import contextlib
import fcntl
import math
import os
import socket
import threading
import time
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Self

from replaybench.errors import ReplaybenchError

POLL_SECONDS = 0.05
HEARTBEAT_SECONDS = 1.0

# A POSIX lock belongs to the process, and closing any descriptor of its file drops it. So a file
# that this process has locked is never opened a second time.
_held: weakref.WeakValueDictionary[Path, BinaryIO] = weakref.WeakValueDictionary()
_opening = threading.Lock()
os.register_at_fork(after_in_child=_held.clear)


class Lock:
    """An exclusive lock, which the system drops when its process dies.

    It is a POSIX lock (`lockf`), since `flock` holds only within one node on GPFS.
    """

    def __init__(self, path: Path):
        self.path = path.resolve()
        self._file: BinaryIO | None = None

    def acquire(self, timeout: float = math.inf) -> Self:
        """Wait for the lock, and raise TimeoutError after `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while not self._try_acquire():
            if time.monotonic() >= deadline:
                raise TimeoutError(f"{self.path} is locked")
            time.sleep(POLL_SECONDS)
        return self

    def release(self) -> None:
        """Release the lock, if it is held."""
        with _opening:
            if self._file:
                self._file.close()
                _held.pop(self.path, None)
                self._file = None

    def is_taken(self) -> bool:
        """Return whether any process holds the lock now."""
        if not self._try_acquire():
            return True
        self.release()
        return False

    def __enter__(self) -> Self:
        return self if self._file else self.acquire()

    def __exit__(self, *error: object) -> None:
        self.release()

    def _try_acquire(self) -> bool:
        with _opening:
            if self.path in _held:
                return False
            self.path.parent.mkdir(parents=True, exist_ok=True)
            file = self.path.open("ab")
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                file.close()
                if isinstance(error, BlockingIOError | PermissionError):
                    return False
                raise ReplaybenchError(
                    f"files in {self.path.parent} cannot be locked ({error.strerror}), so two "
                    "processes could write the same run. Move the project to a file system with "
                    "locks, or ask for it to be mounted with them (on Lustre, the option 'flock')."
                ) from error
            self._file = _held[self.path] = file
            return True


@contextlib.contextmanager
def requiring_shared_locks(folder: Path) -> Iterator[None]:
    """Raise an error if another node works in the project and its locks do not hold here.

    Within this context, a process holds a lock in `folder` and keeps rewriting a heartbeat file
    beside it. A heartbeat that goes on while its lock looks free proves that locks are local.
    """
    heartbeat = folder / f"{uuid.uuid4().hex[:8]}@{socket.gethostname()}.heartbeat"
    ended = threading.Event()
    thread = threading.Thread(target=_beat, args=(heartbeat, ended), daemon=True)
    with _lock_of(heartbeat):
        heartbeat.touch()
        thread.start()
        try:
            _check_other_nodes(folder)
            yield
        finally:
            ended.set()
            thread.join()
            _remove(heartbeat)


def _lock_of(heartbeat: Path) -> Lock:
    return Lock(heartbeat.with_suffix(".lock"))


def _beat(heartbeat: Path, ended: threading.Event) -> None:
    while not ended.wait(HEARTBEAT_SECONDS):
        with contextlib.suppress(OSError), heartbeat.open("r+") as file:
            file.write(uuid.uuid4().hex)


def _last_beat(heartbeat: Path) -> str | None:
    try:
        return heartbeat.read_text()
    except FileNotFoundError:
        return None


def _remove(heartbeat: Path) -> None:
    heartbeat.unlink(missing_ok=True)
    heartbeat.with_suffix(".lock").unlink(missing_ok=True)


def _check_other_nodes(folder: Path) -> None:
    unlocked = {
        heartbeat: _last_beat(heartbeat)
        for heartbeat in folder.glob("*.heartbeat")
        if not heartbeat.stem.endswith(f"@{socket.gethostname()}")
        and not _lock_of(heartbeat).is_taken()
    }
    if unlocked:
        time.sleep(5 * HEARTBEAT_SECONDS)
    for heartbeat, earlier in unlocked.items():
        if _last_beat(heartbeat) not in (earlier, None):
            raise ReplaybenchError(
                f"{heartbeat.stem.partition('@')[2]} is training in this project too, but its file "
                "locks do not hold on this node, so both could write the same run. Use one node, "
                "or a file system with locks across nodes (on Lustre, the mount option 'flock'; on "
                "NFS, neither 'nolock' nor 'local_lock')."
            )
        _remove(heartbeat)  # its process was killed
