import logging
import sys
from types import SimpleNamespace

import pytest

from replaybench.errors import ReplaybenchError
from replaybench.util.console import short_errors


def test_a_line_is_one_write_so_that_two_jobs_lines_cannot_join(monkeypatch):
    writes = []
    monkeypatch.setattr(sys, "stderr", SimpleNamespace(write=writes.append, flush=lambda: None))
    with pytest.raises(SystemExit), short_errors():
        logging.getLogger("replaybench.workflow").info("a run started")
        raise ReplaybenchError("no data.")
    assert writes == ["a run started\n", "Error: no data.\n"]
