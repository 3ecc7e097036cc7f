"""The built-in datasets, and the description of one copy of a dataset."""

import hashlib
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from replaybench.util.files import digest

OWN_SIDE = 32
"""The default image size of a user's dataset."""
MOST_CLASSES = 50_000
CIFAR_MIRRORS = "https://www.cs.toronto.edu/~kriz/", "https://dataset.bj.bcebos.com/cifar/"
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Dataset:
    """What planning knows about a dataset. `side`, `tasks` and `flip` are its default settings."""

    title: str
    classes: int
    train_images: int
    side: int
    tasks: int
    flip: bool = True
    fingerprint: str = ""
    """Stands for the official data in run ids: the hash of its pixels, or else of its name."""
    mirrors: tuple[str, ...] = ()
    checksums: dict[str, str | None] = field(default_factory=dict)
    """The files to download, each with its published MD5, or None if it has none."""
    class_names: tuple[str, ...] = ()
    """In label order, where that is not alphabetical."""
    exact: bool = True
    """Whether every copy has this many classes. If not, each user's preprocessing decides."""
    timed: bool = False
    """Whether each image has a timestamp."""
    domains: int = 0
    """The number of distinct times. A domain's number serves as its images' time."""
    class_level: str | None = None
    """With two levels of folders, whether the "inner" or the "outer" ones are the classes."""
    variation: str | None = None
    """How its domains are made from another dataset's images: see `data/variations.py`."""
    drawn: bool = False
    """Whether we draw its test split, because it has none."""
    split_side: int | None = None
    """The side at which all cells of a study draw that split, if they differ in size."""
    least_side: int = 0
    """For a user's dataset: the image size at which another cell of the study needs it."""
    side_for: Callable[[str, str | None, Any], int] | None = field(default=None, compare=False)
    """For a user's dataset: returns the size at which to cache it for a pretrained model, given
    that model's name, its file of weights and any input size that was asked for."""


@dataclass(frozen=True, kw_only=True)
class Source:
    """One copy of a dataset, at one image size."""

    dataset: str
    path: str | None = None
    """A local copy; None for the official download."""
    side: int
    split_side: int | None = None
    """The side at which its images are put in order and split, if that is another."""
    fingerprint: str = ""
    """This and the counts are filled in once the copy has been read."""
    classes: int = 0
    train_images: int = 0
    variant: str | None = None
    """Names a copy of a named dataset whose pixels are not known to be the official ones."""
    timed: bool = False
    domains: int = 0
    drawn: bool = False
    encoding: str | None = None
    task_column: str | None = None
    class_level: str | None = None
    group: str | None = None
    splits: dict[str, str] | None = None
    exact_labels: bool = False
    near_copies: bool = True
    duplicates: str | None = None
    """The fields from `encoding` to here come from `reading` in local.yaml."""
    validating: bool = False
    """Whether it is read for a run on the validation split, which must not split near-copies."""
    suspect: str | None = None
    """The question that the user must answer before a validation split is drawn."""
    largest_side: int = 0
    """The shorter side of its largest image."""
    scaling: str = field(default="", compare=False)
    """How its images are resized for the dataset cache, in words."""
    class_names: Sequence[str] = field(default=(), compare=False)
    """As the user's own data has them now; empty for a named dataset."""
    twins: int = 0
    """How many test images are also training images. Not counted for official data."""

    @property
    def label(self) -> str:
        """The dataset's name, safe in any file name."""
        return re.sub(r"[^A-Za-z0-9_]+", "_", Path(self.dataset).name).strip("_")[:40] or "data"

    @property
    def split_folders(self) -> dict[str, str] | None:
        """The folders that the user named as splits, unless `splits` names a column instead."""
        return None if "column" in (self.splits or {}) else self.splits

    @property
    def sides(self) -> tuple[int, ...]:
        """The image sizes at which the data is read: for training, and perhaps for the split."""
        return (self.side, self.split_side) if self.split_side else (self.side,)

    @property
    def key(self) -> str:
        """The name of its folder in the dataset cache."""
        return f"{self.label}-{self.fingerprint}"


def resized_fingerprint(fingerprint: str, *sides: int) -> str:
    """Return the fingerprint of a built-in dataset that is cached, or split, at another size."""
    return digest([fingerprint, *sides], 16)


def _by_name(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:16]


def _idx_files(*checksums: str) -> dict[str, str | None]:
    names = ("train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1")
    return {f"{name}-ubyte.gz": md5 for name, md5 in zip(names, checksums, strict=True)}


DATASETS = {
    "digits": Dataset(
        "Digits", 10, 1442, 32, 5, flip=False, fingerprint="5b2e9d87287083bd", drawn=True
    ),
    "cifar10": Dataset(
        "CIFAR-10", 10, 50_000, 32, 5,
        fingerprint="e63a910249953317",
        mirrors=CIFAR_MIRRORS,
        checksums={"cifar-10-python.tar.gz": "c58f30108f718f92721af3b95e74349a"},
    ),
    "cifar100": Dataset(
        "CIFAR-100", 100, 50_000, 32, 20,
        fingerprint="6b8411e08def27a0",
        mirrors=CIFAR_MIRRORS,
        checksums={"cifar-100-python.tar.gz": "eb9058c3a382ffc7106e4002c42a8d85"},
    ),
    "tiny_imagenet": Dataset(
        "Tiny-ImageNet", 200, 100_000, 64, 20,
        fingerprint="7d061ceb7060a76b",
        mirrors=("https://cs231n.stanford.edu/", "http://cs231n.stanford.edu/"),
        checksums={"tiny-imagenet-200.zip": "90528d7ca1a48142e341f4ef8d21d0de"},
    ),
    "mini_imagenet": Dataset(
        "MiniImageNet", 100, 50_000, 84, 20,
        fingerprint=_by_name("MiniImageNet, Zenodo record 7978538"),
        mirrors=("https://zenodo.org/record/7978538/files/",),
        checksums={
            f"mini-imagenet-cache-{split}.pkl": None for split in ("train", "validation", "test")
        },
    ),
    "imagenet_subset": Dataset("ImageNet-Subset", 100, 130_000, 256, 10),
    "imagenet_1k": Dataset("ImageNet-1K", 1000, 1_281_167, 256, 10),
    "imagenet_r": Dataset(
        "ImageNet-R", 200, 24_000, 256, 10,
        fingerprint=_by_name("ImageNet-R"),
        mirrors=("https://people.eecs.berkeley.edu/~hendrycks/",),
        checksums={"imagenet-r.tar": "a61312130a589d0ca1a8fca1f2bd3337"},
        drawn=True,
    ),
    "imagenet_10k": Dataset("ImageNet10k", 9459, 10_000_000, 256, 20, exact=False),
    "cloc": Dataset("CLOC", 712, 39_000_000, 256, 20, exact=False, timed=True),
    "cglm": Dataset("CGLM", 10_788, 460_000, 256, 20, exact=False, timed=True),
    "pacs": Dataset(
        "PACS", 7, 7_996, 32, 3,
        fingerprint="a9cc836d0110e950",
        timed=True,
        domains=4,
        class_level="inner",
    ),
    "mnist": Dataset(
        "MNIST", 10, 60_000, 28, 5,
        flip=False,
        fingerprint="8f1ec5e8325a0082",
        mirrors=("https://ossci-datasets.s3.amazonaws.com/mnist/",),
        checksums=_idx_files(
            "f68b3c2dcbeaaa9fbdd348bbdeb94873", "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3", "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion_mnist": Dataset(
        "Fashion-MNIST", 10, 60_000, 28, 5,
        fingerprint="8d4f514d73c2cde0",
        mirrors=("http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",),
        checksums=_idx_files(
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d", "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79", "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        class_names=(
            "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat",
            "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
        ),
    ),
}  # fmt: skip
DATASETS |= {
    f"{variation}_mnist": replace(
        DATASETS["mnist"],
        title=f"{variation.title()} MNIST",
        fingerprint=_by_name(f"{variation} MNIST"),
        timed=True,
        domains=20,
        variation=variation,
    )
    for variation in ("rotated", "permuted")
}
