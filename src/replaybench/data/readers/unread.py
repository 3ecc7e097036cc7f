"""Notice a file that may say which images belong together, and that we have not understood."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from replaybench.data.readers import metadata
from replaybench.data.readers.groups import OPAQUE, TELLING, TEXT, groups_among, tables_above
from replaybench.errors import ReplaybenchError

NO_TABLE = re.compile(r"readme|licen[cs]e|citation|.*\.tar\.gz$", re.IGNORECASE)
FEWEST_WORDS = 5
MOST_BYTES = 10_000  # for each image. A larger table is about something else.


def unread_among(
    others: Sequence[Path], images: Sequence[str], classes: Iterable[str]
) -> str | None:
    """A table that is no text; a text that mentions most of the images, by any word of their
    names; or an image's own file of notes, if that speaks of a patient or the like."""
    candidates = [
        f for f in others if f.suffix.lower() in OPAQUE + TEXT and not NO_TABLE.match(f.name)
    ]
    common, stems = _words(" ".join(classes)), [Path(f).stem for f in images if candidates]
    named, own = [_words(stem) - common for stem in stems], set(stems)
    every = set[str]().union(*named)
    for file in candidates:
        if file.suffix.lower() in OPAQUE:
            return file.name
        words = _words(file.read_bytes().replace(b"\0", b"").decode(errors="replace"))
        if file.name.partition(".")[0] in own or file.stem in own:
            if any(TELLING.fullmatch(word) for word in words - {"id"}):
                return file.name
        elif len(found := words & every) >= max(FEWEST_WORDS, len(every) // 10):
            if 2 * sum(not found.isdisjoint(each) for each in named) >= len(named):
                return file.name
    return None


def unread_above(folder: Path, images: Sequence[str], labels: Sequence[int]) -> str | None:
    """A table beside the dataset's folder may be of other images, so we never take it unasked."""
    for table in tables_above(folder):
        with contextlib.suppress(ReplaybenchError, OSError, ValueError):
            if table.stat().st_size > MOST_BYTES * len(images):
                continue
            said = metadata.read_metadata([table], images, None)
            groups = groups_among(said.columns, labels, None)
            if 2 * len(said.listed) >= len(images) and (groups.column or groups.suspect):
                return f"../{table.name}"
    return None


def _words(text: str) -> set[str]:
    return {word.lstrip("0") for word in re.findall(r"[^\W_]+", text.casefold())}
