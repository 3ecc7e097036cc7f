"""Write files as one gzipped tar file, cut into parts. `launcher.py` reads them."""

import gzip
import hashlib
import io
import tarfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def write_parts(files: Mapping[str, Path | bytes], folder: Path, size: int) -> list[dict[str, Any]]:
    """Pack `files` into parts of at most `size` bytes; return their names, sizes and hashes."""
    whole, parts = folder / "whole", list[dict[str, Any]]()
    with gzip.GzipFile(whole, "wb", 1, mtime=0) as zipped, tarfile.open(None, "w", zipped) as tar:
        for name, content in files.items():
            with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as file:
                member = tarfile.TarInfo(name)
                member.size = file.seek(0, io.SEEK_END)
                file.seek(0)
                tar.addfile(member, file)
    with whole.open("rb") as file:
        while block := file.read(size):
            part = folder / f"part-{len(parts) + 1:03}"
            part.write_bytes(block)
            digest = hashlib.sha256(block).hexdigest()
            parts.append({"name": part.name, "bytes": len(block), "sha256": digest})
    whole.unlink()
    return parts
