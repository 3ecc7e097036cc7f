"""Python imports this as it starts, in any process that a plugin's run launches, so that what the
process reads is recorded too. The run puts this folder on `PYTHONPATH`."""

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
        from replaybench.provenance.audit import listen_in_subprocess

        sys.path.remove(SOURCE)
        listen_in_subprocess()
    this = sys.modules.pop(__name__)
    with contextlib.suppress(ImportError):
        importlib.import_module(__name__)  # the one that this file hides, if there is one
    sys.modules.setdefault(__name__, this)
