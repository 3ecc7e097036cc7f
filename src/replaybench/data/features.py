"""A frozen encoder's output for a store's images. docs/formats.md describes the files."""

from pathlib import Path

import numpy as np

from replaybench.errors import ReplaybenchError
from replaybench.files import read_json

FORMAT = 1


class Features:
    def __init__(self, folder: Path):
        cure = f"Delete {folder} and run again to rebuild it."
        self.seconds: float = read_json(folder / "features.json", "features", FORMAT, cure)[
            "seconds"
        ]
        try:
            self.vectors: np.ndarray = np.load(folder / "features.npy", mmap_mode="c")
        except (OSError, ValueError, EOFError) as error:
            raise ReplaybenchError(f"features {folder} are damaged ({error}). {cure}") from error
