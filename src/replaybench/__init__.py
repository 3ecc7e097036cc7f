"""Reproduce continual-learning papers, and test a new method against them on equal terms."""

import sys

if sys.platform == "win32":
    raise SystemExit("replaybench does not run on Windows itself. Install it in WSL: wsl --install")

from replaybench.api import (
    load_buffer,
    load_log,
    load_model,
    load_predictions,
    load_record,
    load_results,
    run,
    select_exemplars,
    workflow_file,
)
from replaybench.errors import ReplaybenchError
from replaybench.util.version import VERSION

__version__ = VERSION
__all__ = [
    "ReplaybenchError",
    "load_buffer",
    "load_log",
    "load_model",
    "load_predictions",
    "load_record",
    "load_results",
    "run",
    "select_exemplars",
    "workflow_file",
]
