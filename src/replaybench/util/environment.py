"""Make a command behave in a notebook cell or a container as it does in a login shell."""

import getpass
import io
import os
import sys


def normalize_environment() -> None:
    """Replace inherited settings that would break this process or its children."""
    os.environ["MPLBACKEND"] = "agg"  # a notebook's backend works only inside its kernel
    os.environ["PYTHONIOENCODING"] = "utf-8:backslashreplace"  # jobs write to our logs
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper) and stream.encoding != "utf-8":
            stream.reconfigure(errors="backslashreplace")
    try:
        getpass.getuser()
    except (KeyError, OSError):  # a container's user has no name, which our libraries ask for
        os.environ["USER"] = str(os.getuid())
    if os.path.expanduser("~") == "~":  # nor a home folder, for caches
        os.environ["HOME"] = os.path.abspath(".work")
