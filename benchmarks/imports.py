"""The peak memory and time of importing many images, in each form.

python benchmarks/imports.py [--images 500000] [--forms npz csv]
python benchmarks/imports.py --dataset PATH --side 64

Each import is a process of its own, which takes the fingerprint and then builds the store.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

CLASSES, SIDE = 100, 32
FORMS = {"npz": "data.npz", "parquet": "hub", "folder": "images", "csv": "list.csv"}


def pictures(count: int) -> Iterator[tuple[int, bytes]]:
    rng = np.random.default_rng(0)
    return ((number % CLASSES, rng.bytes(3 * SIDE**2)) for number in range(count))


def write(form: str, root: Path, count: int) -> None:
    ppm = f"P6 {SIDE} {SIDE} 255\n".encode()
    if form == "npz":
        with zipfile.ZipFile(root / "data.npz", "w") as archive:
            with archive.open("x_train.npy", "w", force_zip64=True) as member:
                header = {"descr": "|u1", "fortran_order": False, "shape": (count, SIDE, SIDE, 3)}
                np.lib.format.write_array_header_1_0(member, header)
                member.writelines(pixels for _, pixels in pictures(count))
            with archive.open("y_train.npy", "w") as member:
                np.save(member, np.arange(count) % CLASSES)
    elif form == "parquet":  # one file, and as few row groups as the writer allows
        import pyarrow.parquet

        rows = [{"image": {"bytes": ppm + pixels}, "label": y} for y, pixels in pictures(count)]
        (root / "hub").mkdir()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), root / "hub" / "train.parquet")
    elif not (root / "list.csv").exists():
        for label in range(CLASSES):
            (root / "images" / f"class {label}").mkdir(parents=True)
        with (root / "list.csv").open("w") as listing:
            for number, (label, pixels) in enumerate(pictures(count)):
                name = f"images/class {label}/photograph_{number:08}.ppm"
                (root / name).write_bytes(ppm + pixels)
                listing.write(f"{name},class {label}\n")


def import_here(dataset: str, side: int) -> None:
    from replaybench.config.project import Project
    from replaybench.plan.sources import Sources
    from replaybench.runner.prepare import ensure_cache

    start = time.monotonic()
    with tempfile.TemporaryDirectory() as root:
        source = Sources(project := Project(Path(root))).source(dataset, side)
        ensure_cache(project, source)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6 * 1.024
    print(
        f"{Path(dataset).name}: {source.train_images:,} training images, {peak:.2f} GB, "
        f"{time.monotonic() - start:.0f} s, fingerprint {source.fingerprint}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=500_000)
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=list(FORMS))
    parser.add_argument("--dataset")
    parser.add_argument("--side", type=int, default=SIDE)
    parser.add_argument("--write-to", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.dataset:
        return import_here(arguments.dataset, arguments.side)
    if arguments.write_to:
        return write(arguments.forms[0], arguments.write_to, arguments.images)
    with tempfile.TemporaryDirectory() as root:
        for form in arguments.forms:  # written apart, since a child inherits its parent's peak
            again = [sys.executable, __file__, "--images", str(arguments.images)]
            subprocess.run([*again, "--forms", form, "--write-to", root], check=True)
            subprocess.run([*again, "--dataset", str(Path(root, FORMS[form]))], check=True)


if __name__ == "__main__":
    main()
