"""`replaybench select`: choose exemplars from a folder of images with CARES."""

import csv
import io
import logging
import math
import re
from pathlib import Path

import numpy as np
from PIL import Image

from replaybench.api import select_exemplars
from replaybench.data.readers.layouts import read_folder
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
    """Write selection.csv and each class's contact sheet, and return how many images were chosen.

    Images under test/ are left out.
    """
    require_replaceable(out, ["selection.csv"])
    dataset = read_folder(folder, Source(dataset=str(folder), side=encoder.side))
    for note in dataset.notes:
        log.warning(note)
    items = [(label, Path(str(file))) for split, label, file in dataset.items if split != "test"]
    if not items:
        raise ReplaybenchError(f"{folder} holds no images. Put them in a folder per class.")
    features = []
    for start in range(0, len(items), encoder.batch):
        images = [square(file, encoder.side) for _, file in items[start : start + encoder.batch]]
        features.append(encoder(np.stack(images)))
    rows = select_exemplars(np.concatenate(features), [label for label, _ in items], budget, gamma)

    sheets = {}
    listing = io.StringIO()
    writer = csv.writer(listing, lineterminator="\n")
    writer.writerow(["path", "label", "rank"])
    for label, name in enumerate(dataset.class_names):
        files = [items[row][1] for row in rows if items[row][0] == label]
        for rank, file in enumerate(files, 1):
            writer.writerow([_csv_path(str(file.relative_to(folder))), escape_formula(name), rank])
        if files:
            stem = re.sub(r"[^\w.-]+", "_", name)[:80]
            sheets[f"{label}-{stem}.png"] = _contact_sheet(files[:PER_SHEET])
    replace_files(out, sheets | {"selection.csv": listing.getvalue().encode()})
    return len(rows)


def _csv_path(path: str) -> str:
    """Return a path that a spreadsheet cannot take for a formula."""
    return path if escape_formula(path) == path else f"./{path}"


def _contact_sheet(files: list[Path]) -> bytes:
    columns, step = math.ceil(math.sqrt(len(files))), THUMBNAIL + 4
    rows = math.ceil(len(files) / columns)
    sheet = Image.new("RGB", (columns * step + 4, rows * step + 4), "white")
    for number, file in enumerate(files):
        row, column = divmod(number, columns)
        sheet.paste(Image.fromarray(square(file, THUMBNAIL)), (4 + column * step, 4 + row * step))
    content = io.BytesIO()
    sheet.save(content, "png")
    return content.getvalue()
