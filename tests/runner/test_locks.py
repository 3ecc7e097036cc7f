"""Locks hold across processes and nodes, or training stops and says why."""

import errno
import fcntl
import subprocess
import sys

import pytest

from replaybench.errors import ReplaybenchError
from replaybench.util import locks
from replaybench.util.locks import Lock, requiring_shared_locks

# On GPFS this kind of lock crosses nodes, and flock does not.
TRY = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'a'), fcntl.LOCK_EX | fcntl.LOCK_NB)"


def is_free_elsewhere(path):
    return not subprocess.run([sys.executable, "-S", "-c", TRY, path], capture_output=True).stderr


@pytest.fixture
def go_to_node(monkeypatch):
    monkeypatch.setattr(locks, "HEARTBEAT_SECONDS", 0.05)
    return lambda name: monkeypatch.setattr("socket.gethostname", lambda: name)


def test_a_lock_is_a_posix_lock_that_its_own_process_can_neither_take_nor_drop(tmp_path):
    with Lock(path := tmp_path / "run.lock"):
        with pytest.raises(TimeoutError):
            Lock(path).acquire(timeout=0)
        assert Lock(path).is_taken() and not is_free_elsewhere(path)
    assert is_free_elsewhere(path) and not Lock(path).is_taken()


def test_a_file_system_without_locks_is_named(tmp_path, monkeypatch):
    def missing(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "lockf", missing)
    with pytest.raises(ReplaybenchError, match=r"cannot be locked \(Function not implemented\)"):
        Lock(tmp_path / "run.lock").acquire()


def test_a_second_node_stops_only_if_the_first_ones_locks_do_not_reach_it(
    tmp_path, go_to_node, monkeypatch
):
    go_to_node("node1.cluster")
    with requiring_shared_locks(tmp_path):
        go_to_node("node2.cluster")
        with requiring_shared_locks(tmp_path):
            assert len(list(tmp_path.glob("*.heartbeat"))) == 2
        monkeypatch.setattr(Lock, "is_taken", lambda lock: False)
        refused = pytest.raises(ReplaybenchError, match=r"node1\.cluster is training .* locks")
        with refused, requiring_shared_locks(tmp_path):
            pass
    assert not any(tmp_path.iterdir())


def test_a_killed_job_on_another_node_stops_nothing(tmp_path, go_to_node):
    (tmp_path / "0a@node1.heartbeat").write_text("its last")
    go_to_node("node2")
    with requiring_shared_locks(tmp_path):
        assert not any(tmp_path.glob("*node1*"))
