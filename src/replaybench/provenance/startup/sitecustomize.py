"""Record what a Python process reads, if a plugin's run has started it.

The run puts this folder on `PYTHONPATH`, and Python imports `sitecustomize` as it starts.
"""

import contextlib
import importlib
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))
SOURCE = os.path.normpath(os.path.join(HERE, *[os.pardir] * 4))

if __name__ == "sitecustomize":
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    if sys.version_info >= (3, 11) and "REPLAYBENCH_JOURNAL" in os.environ:
        sys.path.insert(0, SOURCE)
        from replaybench.provenance.audit import record_in_subprocess

        sys.path.remove(SOURCE)
        record_in_subprocess()
    this = sys.modules.pop(__name__)
    with contextlib.suppress(ImportError):
        importlib.import_module(__name__)  # the one that this file hides, if there is one
    sys.modules.setdefault(__name__, this)
