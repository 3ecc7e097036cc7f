"""Read the pickles in which CIFAR and MiniImageNet are shipped, without running them.

A pickle can call anything that it names. Here it can name only three NumPy constructors, and
each is replaced by a stand-in that merely keeps its arguments.
"""

import codecs
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from replaybench.settings.datasets import Dataset

MINI_IMAGENET_TEST_IMAGES = 100  # of each class


class _Kept:
    """Stands in for a NumPy constructor, and only keeps its arguments and state."""

    state: Any = None

    def __init__(self, *arguments: Any):
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Kept
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 spells bytes
            return lambda text, _: codecs.latin_1_encode(text)[0]
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which data never needs")


def read_pickle(file: Path) -> dict[str, Any]:
    """Return the dictionary in a pickle, which may hold only plain values and uint8 arrays."""
    with file.open("rb") as content:
        loaded = _Reader(content, encoding="latin1").load()
    return {_text(key): _array(v) if isinstance(v, _Kept) else v for key, v in loaded.items()}


def is_whole_mini_imagenet(file: Path, dataset: Dataset) -> bool:
    """Return whether a pickle holds images of the dataset's size, in whole classes of its size."""
    per_class = dataset.train_images // dataset.classes + MINI_IMAGENET_TEST_IMAGES
    try:
        cache = read_pickle(file)
        images, classes = cache["image_data"], list(cache["class_dict"].values())
        return (
            images.shape[1:] == (dataset.side, dataset.side, 3)
            and {len(rows) for rows in classes} == {per_class}
            and sorted(row for rows in classes for row in rows) == list(range(len(images)))
        )
    except (OSError, MemoryError):
        raise
    except Exception:  # what is no such pickle can fail in any way
        return False


def _text(value: bytes | str) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else value


def _array(kept: _Kept) -> np.ndarray:
    _, shape, dtype, fortran, raw = kept.state
    if dtype.arguments[0] != "u1":
        raise pickle.UnpicklingError(f"it holds an array of {dtype.arguments[0]}, not of bytes")
    raw = raw.encode("latin1") if isinstance(raw, str) else raw
    return np.frombuffer(raw, np.uint8).reshape(shape, order="F" if fortran else "C")
