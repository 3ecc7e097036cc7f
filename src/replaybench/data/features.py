"""Open a frozen encoder's cached output for a dataset. docs/formats.md has the files."""

import zlib
from pathlib import Path

import numpy as np

from replaybench.errors import ReplaybenchError
from replaybench.util.files import read_json

FORMAT = 1


class Features:
    """Cached features: `vectors` is [n, dimension], and `seconds` is how long encoding took."""

    def __init__(self, folder: Path):
        fix = f"Delete {folder} and run again to rebuild it."
        about = read_json(folder / "features.json", "features", FORMAT, fix)
        self.seconds: float = about["seconds"]
        self.made_with = {key: about.get(key) for key in ("device", "precision", "revision")}
        try:
            self.vectors: np.ndarray = np.load(folder / "features.npy", mmap_mode="c")
            if "checksum" in about and about["checksum"] != zlib.crc32(self.vectors.data):
                raise ValueError("they fail their checksum")
        except (OSError, ValueError, EOFError) as error:
            raise ReplaybenchError(f"features {folder} are damaged ({error}). {fix}") from error
