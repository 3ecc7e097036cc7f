"""Reproduce continual-learning papers, and test a new method against them on equal terms."""

import sys

if sys.platform == "win32":
    raise SystemExit("replaybench does not run on Windows itself. Install it in WSL: wsl --install")

from replaybench.api import (
    build,
    load_buffer,
    load_features,
    load_log,
    load_model,
    load_predictions,
    load_record,
    load_results,
    load_tasks,
    run,
    select_exemplars,
    workflow_file,
)
from replaybench.errors import ReplaybenchError
from replaybench.util.version import VERSION

__version__ = VERSION
__all__ = [
    "ReplaybenchError",
    "build",
    "load_buffer",
    "load_features",
    "load_log",
    "load_model",
    "load_predictions",
    "load_record",
    "load_results",
    "load_tasks",
    "run",
    "select_exemplars",
    "workflow_file",
]
