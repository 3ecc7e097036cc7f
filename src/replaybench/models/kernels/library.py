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
)
FLAGS += ("-Wl,-Bsymbolic",)  # or another library's `matmul` or `team` could stand in for ours

# Argument types: integer, pointer, double.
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
NARROWEST = 8
"""Fewer channels than this can only be an input that needs no gradient, such as an image."""
C_TYPES = {"i": ctypes.c_ssize_t, "p": ctypes.c_void_p, "d": ctypes.c_double}


class UnavailableError(Exception):
    """The kernels cannot run on this machine; the message says why."""


def threaded(*channels: int) -> ctypes.CDLL:
    """The widest kernels that these numbers of channels fill, set to PyTorch's thread count."""
    narrow = any(NARROWEST <= count < 16 for count in channels)
    library = load(16 if has_avx512() and not narrow else 8)
    _variable(library, "team").value = torch.get_num_threads()
    return library


@functools.cache
def has_avx512() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512"


@functools.cache
def _variable(library: ctypes.CDLL, name: str) -> ctypes.c_ssize_t:
    return ctypes.c_ssize_t.in_dll(library, name)


@functools.cache
def load(lanes: int) -> ctypes.CDLL:
    capability = torch.backends.cpu.get_cpu_capability()
    if capability not in ("AVX2", "AVX512"):
        raise UnavailableError("they need an x86 processor with AVX2")
    more_flags = [f"-DLANES={lanes}", *["-mavx512f"] * (lanes == 16 and capability == "AVX512")]
    try:
        try:
            library = ctypes.CDLL(str(_build(*more_flags, "-fopenmp")))
        except subprocess.CalledProcessError:  # as clang is often installed; the parts run in turn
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
    sources, flags = sorted(Path(__file__).parent.glob("*.[ch]")), (*FLAGS, *more_flags)
    digest = hashlib.sha256(repr(flags).encode() + b"".join(map(Path.read_bytes, sources)))
    target = cache_folder() / "kernels" / f"{digest.hexdigest()[:16]}.so"
    if not target.exists():
        compiler = shlex.split(os.environ.get("CC") or "cc")
        units = [str(source) for source in sources if source.suffix == ".c"]
        with replacing(target) as partial:
            command = [*compiler, *flags, *units, "-lm", "-o", str(partial)]
            subprocess.run(command, check=True, capture_output=True, text=True)
    return target
