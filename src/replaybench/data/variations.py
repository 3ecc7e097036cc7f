"""Domains made from one dataset's images, by rotating them or by permuting their pixels."""

from collections import Counter
from dataclasses import replace

import numpy as np
from PIL import Image

from replaybench.data.readers.pictures import square
from replaybench.data.readers.table import DatasetCopy, Item
from replaybench.settings.datasets import Dataset


def with_domains(copy: DatasetCopy, dataset: Dataset) -> DatasetCopy:
    """Deal each class and split out among the domains in reading order, and transform each."""
    dealt: Counter[tuple[str | None, int]] = Counter()
    items: list[Item] = []
    domains = []
    for split, label, picture in copy.items:
        domain = dealt[split, label] % dataset.domains
        domains.append(domain)
        dealt[split, label] += 1
        pixels = square(picture, dataset.side)
        if dataset.variation == "rotated":
            turned = Image.fromarray(pixels).rotate(
                180 * domain / dataset.domains, Image.Resampling.BILINEAR
            )
            pixels = np.asarray(turned)
        else:
            order = np.random.RandomState(domain).permutation(dataset.side**2)
            pixels = pixels.reshape(-1, 3)[order].reshape(pixels.shape)
        items.append((split, label, pixels))
    return replace(copy, items=items, times=[float(domain) for domain in domains])
