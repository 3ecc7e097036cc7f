"""CARES on its own: choose representative images from a folder."""

import csv
import io
import logging
import math
import re
from pathlib import Path

import numpy as np
from PIL import Image

from replaybench.api import select_exemplars
from replaybench.data.readers.folders import read_folder
from replaybench.data.readers.pictures import square
from replaybench.errors import ReplaybenchError
from replaybench.models.encoders import Encoder
from replaybench.settings.datasets import Source
from replaybench.util.files import escape_formula
from replaybench.util.ownership import replace_files, require_replaceable

log = logging.getLogger(__name__)
THUMBNAIL = 96
PER_SHEET = 400


def select_folder(folder: Path, budget: int, gamma: float, encoder: Encoder, out: Path) -> int:
    """Write selection.csv and each class's contact sheet. Images under test/ are left out."""
    require_replaceable(out, ["selection.csv"])
    copy = read_folder(folder, Source(dataset=str(folder), side=encoder.side))
    for note in copy.notes:
        log.warning(note)
    items = [(label, Path(str(file))) for split, label, file in copy.items if split != "test"]
    if not items:
        raise ReplaybenchError(f"{folder} holds no images. Put them in a folder per class.")
    batches = (
        items[start : start + encoder.batch] for start in range(0, len(items), encoder.batch)
    )
    features = [
        encoder(np.stack([square(file, encoder.side) for _, file in batch])) for batch in batches
    ]
    rows = select_exemplars(np.concatenate(features), [label for label, _ in items], budget, gamma)

    written = {}
    listing = io.StringIO()
    writer = csv.writer(listing, lineterminator="\n")
    writer.writerow(["path", "label", "rank"])
    for label, name in enumerate(copy.class_names):
        files = [items[row][1] for row in rows if items[row][0] == label]
        writer.writerows(
            [_listed(file.relative_to(folder).as_posix()), escape_formula(name), rank]
            for rank, file in enumerate(files, 1)
        )
        if files:
            stem = re.sub(r"[^\w.-]+", "_", name)[:80]
            written[f"{label}-{stem}.png"] = _contact_sheet(files[:PER_SHEET])
    replace_files(out, written | {"selection.csv": listing.getvalue().encode()})
    return len(rows)


def _listed(path: str) -> str:
    """Still a path, but never a spreadsheet's formula."""
    return path if escape_formula(path) == path else f"./{path}"


def _contact_sheet(files: list[Path]) -> bytes:
    across, step = math.ceil(math.sqrt(len(files))), THUMBNAIL + 4
    sheet = Image.new(
        "RGB", (across * step + 4, math.ceil(len(files) / across) * step + 4), "white"
    )
    for number, file in enumerate(files):
        down, right = divmod(number, across)
        sheet.paste(Image.fromarray(square(file, THUMBNAIL)), (4 + right * step, 4 + down * step))
    sheet.save(content := io.BytesIO(), "png")
    return content.getvalue()
