"""Compile the C files beside this one, cache the result and load it."""

import ctypes
import functools
import hashlib
import os
import shlex
import subprocess
from pathlib import Path

import torch

from replaybench.files import cache_folder, replacing

# No -march=native: one cached library must serve every node that shares a home folder.
FLAGS = ("-O3", "-mavx2", "-mfma", "-ffp-contract=fast", "-fno-math-errno", "-shared", "-fPIC")

# Argument types: integer, pointer, double.
SIGNATURES = {
    "winograd_scratch": "ii",
    "winograd_forward": "iiiiipppp",
    "winograd_backward": "iiiiipppppp",
    "direct_scratch": "iii",
    "direct_forward": "iiiiiiipppp",
    "direct_backward": "iiiiiiipppppp",
    "norm_statistics": "iipppppd",
    "norm_forward": "iipppppdpip",
    "norm_backward": "iippppdppppppi",
    "drop_forward": "iipipidpppdpp",
    "drop_backward": "iipipidpppdpppp",
    "drop_second": "iipipidpppdppppppp",
}
C_TYPES = {"i": ctypes.c_ssize_t, "p": ctypes.c_void_p, "d": ctypes.c_double}


class UnavailableError(Exception):
    """The kernels cannot run on this machine; the message says why."""


@functools.cache
def load() -> ctypes.CDLL:
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        raise UnavailableError("they need an x86 processor with AVX2")
    try:
        library = ctypes.CDLL(str(_build()))
    except subprocess.CalledProcessError as error:
        raise UnavailableError(f"the C compiler failed: {error.stderr.strip()[-300:]}") from error
    except OSError as error:
        raise UnavailableError(f"{error}; install gcc, or name a C compiler in CC") from error
    for name, arguments in SIGNATURES.items():
        function = getattr(library, name)
        function.argtypes = [C_TYPES[letter] for letter in arguments]
        function.restype = ctypes.c_ssize_t if name.endswith("scratch") else None
    return library


def _build() -> Path:
    sources = sorted(Path(__file__).parent.glob("*.[ch]"))
    digest = hashlib.sha256(repr(FLAGS).encode() + b"".join(map(Path.read_bytes, sources)))
    target = cache_folder() / "kernels" / f"{digest.hexdigest()[:16]}.so"
    if not target.exists():
        compiler = shlex.split(os.environ.get("CC") or "cc")
        units = [str(source) for source in sources if source.suffix == ".c"]
        with replacing(target) as partial:
            command = [*compiler, *FLAGS, *units, "-lm", "-o", str(partial)]
            subprocess.run(command, check=True, capture_output=True, text=True)
    return target
