"""Compile the C files beside this one, cache the result and load it."""

import ctypes
import functools
import hashlib
import os
import shlex
import subprocess
from pathlib import Path

import torch

from replaybench.util.files import cache_folder, replacing

# No -march=native: one cached library must serve every node that shares a home folder.
FLAGS: tuple[str, ...] = (
    "-O3",
    "-mavx2",
    "-mfma",
    "-ffp-contract=fast",
    "-fno-math-errno",
    "-shared",
    "-fPIC",
    "-Wl,-Bsymbolic",  # or another library's `multiply` or `team` could stand in for ours
)

# Each C function's arguments, a letter for each: i is an integer, p a pointer and d a double.
SIGNATURES = {
    "row_floats": "ii",
    "scratch_floats": "p",
    "prepared_floats": "p",
    "rearrange": "iiippi",
    "prepare": "pippp",
    "convolve": "pippppp",
    "weight_gradient": "ppppp",
    "chain_forward": "pip",
    "chain_backward": "pip",
    "drop_forward": "iipipidpppdpp",
    "drop_backward": "iipipidpppdpppp",
    "drop_second": "iipipidpppdppppppp",
}
MIN_CHANNELS = 8
"""Fewer channels than this can only be an input that needs no gradient, such as an image."""
C_TYPES = {"i": ctypes.c_ssize_t, "p": ctypes.c_void_p, "d": ctypes.c_double}


class UnavailableError(Exception):
    """The kernels cannot run on this machine; the message says why."""


def threaded(*channels: int) -> ctypes.CDLL:
    """Return the library with the widest vectors that these channel counts fill.

    It is set to use as many threads as PyTorch does.
    """
    narrow = any(MIN_CHANNELS <= count < 16 for count in channels)
    library = load(16 if has_avx512() and not narrow else 8)
    _variable(library, "team").value = torch.get_num_threads()
    return library


@functools.cache
def has_avx512() -> bool:
    """Return whether PyTorch uses AVX-512 on this processor."""
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


@functools.cache
def _variable(library: ctypes.CDLL, name: str) -> ctypes.c_ssize_t:
    return ctypes.c_ssize_t.in_dll(library, name)


@functools.cache
def load(lanes: int) -> ctypes.CDLL:
    """Load the library for vectors of `lanes` floats, 8 or 16, and compile it if need be."""
    capability = torch.backends.cpu.get_cpu_capability()
    if capability not in ("AVX2", "AVX512"):
        raise UnavailableError("they need an x86 processor with AVX2")
    more_flags = [f"-DLANES={lanes}"]
    if lanes == 16 and capability == "AVX512":
        more_flags.append("-mavx512f")
    try:
        try:
            library = ctypes.CDLL(str(_build(*more_flags, "-fopenmp")))
        except subprocess.CalledProcessError:  # clang often lacks OpenMP; one thread then works
            library = ctypes.CDLL(str(_build(*more_flags)))
    except subprocess.CalledProcessError as error:
        raise UnavailableError(f"the C compiler failed: {error.stderr.strip()[-300:]}") from error
    except OSError as error:
        raise UnavailableError(f"{error}; install gcc, or name a C compiler in CC") from error
    for name, arguments in SIGNATURES.items():
        function = getattr(library, name)
        function.argtypes = [C_TYPES[letter] for letter in arguments]
        function.restype = ctypes.c_ssize_t if name.endswith("floats") else None
    return library


def _build(*more_flags: str) -> Path:
    """Return the path of the compiled library, cached under a hash of its sources and flags."""
    sources = sorted(Path(__file__).parent.glob("*.[ch]"))
    flags = (*FLAGS, *more_flags)
    digest = hashlib.sha256(repr(flags).encode() + b"".join(map(Path.read_bytes, sources)))
    target = cache_folder() / "kernels" / f"{digest.hexdigest()[:16]}.so"
    if not target.exists():
        compiler = shlex.split(os.environ.get("CC") or "cc")
        units = [str(source) for source in sources if source.suffix == ".c"]
        with replacing(target) as partial:
            command = [*compiler, *flags, *units, "-lm", "-o", str(partial)]
            subprocess.run(command, check=True, capture_output=True, text=True)
    return target
