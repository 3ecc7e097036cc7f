"""Write files as one compressed tar stream, cut into parts. `launcher.py` reads them."""

import hashlib
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from replaybench.offline import residuals

Contents = Mapping[str, Path | bytes]
"""By their names in the bundle. A store's images are filtered if the name asks for that."""


def write_parts(contents: Contents, folder: Path, part_size: int) -> list[dict[str, Any]]:
    """Return each part's name, size and SHA-256."""
    parts: list[Path] = []
    room = 0
    for block in _compressed(_tar(contents)):
        while block:
            if not room:
                parts.append(folder / f"part-{len(parts) + 1:03}")
                room = part_size
            piece, block = block[:room], block[room:]
            with parts[-1].open("ab") as part:
                room -= part.write(piece)
    return [{"name": p.name, "bytes": p.stat().st_size, "sha256": _sha256(p)} for p in parts]


def _sha256(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _compressed(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """As gzip. On filtered images, a search for repeats would only be slower and worse."""
    compressor = zlib.compressobj(wbits=16 + zlib.MAX_WBITS, strategy=zlib.Z_RLE)
    yield from map(compressor.compress, blocks)
    yield compressor.flush()


def _tar(contents: Contents) -> Iterator[bytes]:
    for name, content in contents.items():
        member = tarfile.TarInfo(name)
        member.size = len(content) if isinstance(content, bytes) else content.stat().st_size
        yield member.tobuf()
        if isinstance(content, bytes):
            yield content
        elif name.endswith(residuals.SUFFIX):
            yield from residuals.filtered(content)
        else:
            with content.open("rb") as file:
                while block := file.read(1 << 22):
                    yield block
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
