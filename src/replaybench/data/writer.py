"""Write the files of a dataset cache. docs/formats.md describes them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from replaybench.data.cache import FORMAT, HELD, SPLITS
from replaybench.data.integrity import moments
from replaybench.util.files import write_json


def write_cache(
    folder: Path,
    hashes: dict[str, str],
    class_names: list[str],
    images: Mapping[str, Iterable[np.ndarray]],
    labels: Mapping[str, Sequence[int]],
    times: Mapping[str, Sequence[float]],
    held: list[int] | None,
) -> None:
    """Write a dataset cache into an existing folder, holding one image in memory at a time.

    Args:
        folder: Where to write.
        hashes: The fingerprints to put in `store.json`.
        class_names: The name of each label.
        images: By split, the images as uint8 [side, side, 3].
        labels: By split, the label of each image.
        times: By split, the time of each image; empty if there are none.
        held: The training rows for validation, unless they are the last tenth of each class.
    """
    for split in SPLITS:
        np.save(folder / f"{split}_labels.npy", np.array(labels[split], np.int64))
        if times:
            np.save(folder / f"{split}_times.npy", np.array(times[split], float))
    train, test = (
        _write_images(folder / f"{split}_images.npy", images[split], len(labels[split]))
        for split in SPLITS
    )
    mean, std = moments(train)
    for _ in test:  # the images are written as they are consumed
        pass
    if held is not None:
        np.save(folder / HELD, np.array(held, np.int64))
    about = {"format": 1 if held is None else FORMAT, **hashes, "class_names": class_names}
    write_json(folder / "store.json", about | {"mean": mean, "std": std, "timed": bool(times)})


def _write_images(path: Path, images: Iterable[np.ndarray], count: int) -> Iterator[np.ndarray]:
    """Write an .npy file image by image, yielding each once it is written."""
    with path.open("wb") as file:
        for number, image in enumerate(images):
            if number == 0:
                header = {"descr": "|u1", "fortran_order": False, "shape": (count, *image.shape)}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(image.data)
            yield image
