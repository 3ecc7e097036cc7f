"""Find images that are nearly the same picture, such as the frames of a video or a burst.

Two images are compared by the correlation of their detail at 32 px, at the best of some small
shifts. That ignores exposure, and withstands noise and compression. Their *distance* is 1 less that
correlation. Each image is compared with only a few candidates, so the time is about linear.

Every sum is of whole numbers that its type holds exactly, so all machines find the same groups.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.cluster.hierarchy import DisjointSet

SIDE = 32
SHIFT = 3  # pixels, in each direction
CANDIDATES = 4  # for each image, and four times as many for a group
TREES, LEAF = 8, 2048  # candidates are looked for among this many images at a time
ROUNDS = 8
BATCH = 256

UNALIKE = 0.65
"""A dataset is varied if nine in ten pairs from different classes are further apart than this."""
IDENTICAL = 0.001
EVIDENCE = 100.0
"""The least value of gap ** links for a chain, so that a short one needs a wider gap."""


class Limits(NamedTuple):
    """The distances within which images count as near-duplicates."""

    close: float
    """Any two within this distance."""
    loose: float
    gap: float
    """And a chain whose links are within `loose`, if all else is `gap` times further off."""


VARIED = Limits(close=0.12, loose=0.45, gap=2)
UNIFORM = Limits(close=IDENTICAL, loose=0.45, gap=2)
ON_BLANK = Limits(close=IDENTICAL, loose=0.05, gap=3)
"""For figures on a black or white ground, such as digits, which often look alike by chance."""

Pair = tuple[int, int]


class Thumbnails:
    """Images of 32 px, kept in a scratch file until all have been read."""

    def __init__(self, file: BinaryIO):
        self._file = file
        self._rows: dict[int, int] = {}

    def add(self, key: int, pixels: np.ndarray) -> None:
        """Keep an image, uint8 [32, 32, 3], under a key."""
        self._rows[key] = len(self._rows)
        self._file.write(pixels.tobytes())

    def groups(self, images: Iterable[tuple[int, int]]) -> dict[int, int]:
        """Map the key of each image that has near-copies to one key that they all share.

        `images` are keys and labels, in an order that does not depend on the dataset's files.
        """
        if not self._rows:
            return {}
        self._file.flush()
        stored = np.memmap(self._file, np.uint8, "r", shape=(len(self._rows), SIDE, SIDE, 3))
        keys, labels = zip(*images, strict=True)
        found = near_copy_groups(stored, [self._rows[key] for key in keys], labels)
        sizes = Counter(found)
        return {key: keys[n] for key, n in zip(keys, found, strict=True) if sizes[n] > 1}


def near_copy_groups(
    thumbnails: np.ndarray, rows: Sequence[int], labels: Sequence[int]
) -> list[int]:
    """Return a number for each of `rows`, which it shares with its near-copies.

    `thumbnails` is uint8 [n, 32, 32, 3] and may be on disk. `labels` has the class of each row.
    """
    order, rng = np.asarray(rows), np.random.RandomState(0)
    outlines = np.concatenate([_outlines(thumbnails[batch]) for batch in _batches(order)])
    on_blank = np.concatenate([_on_blank(thumbnails[batch]) for batch in _batches(order)])
    leaves: list[np.ndarray] = []  # of random projection trees
    for _ in range(TREES if len(order) > LEAF else 1):
        leaves += _leaves(outlines, np.arange(len(order)), rng)
    sample = rng.randint(len(order), size=(min(1000, 4 * len(order)), 2))
    unrelated = sample[np.not_equal(*np.asarray(labels)[sample.T])]
    chance = _distances(thumbnails, order[unrelated])
    is_varied = chance and np.quantile(chance, 0.1, method="lower") > UNALIKE
    usual = VARIED if is_varied else UNIFORM
    limits = [ON_BLANK if blank else usual for blank in on_blank]

    groups = np.arange(len(order))
    pairs, distances = np.empty((0, 2), int), np.empty(0)
    as_number = [len(order), 1]  # `pair @ as_number` is unique to the pair
    for _ in range(ROUNDS):  # each looks beyond the groups so far, to join or to refute them
        new = _candidates(outlines, leaves, groups)
        new = new[~np.isin(new @ as_number, pairs @ as_number)]
        if not len(new):
            break
        pairs = np.concatenate([pairs, new])
        distances = np.concatenate([distances, _distances(thumbnails, order[new])])
        groups = _groups(pairs, distances, limits)
    return groups.tolist()


def _batches(rows: np.ndarray) -> list[np.ndarray]:
    return [rows[start : start + BATCH] for start in range(0, len(rows), BATCH)]


def _on_blank(images: np.ndarray) -> np.ndarray:
    """Return whether over a third of each image is black, or is white."""
    black, white = images.max(3) < 16, images.min(3) > 239
    return np.maximum(black.sum((1, 2)), white.sum((1, 2))) > SIDE * SIDE // 3


def _blurred(planes: np.ndarray, sigma: float) -> np.ndarray:
    """Blur [..., 32, 32] with a Gaussian whose weights are rounded to whole numbers."""
    offsets = np.subtract.outer(np.arange(SIDE), np.arange(SIDE))
    weights = np.rint(40 * np.exp(-0.5 * (offsets / sigma) ** 2)).astype(np.float32)
    totals = weights.sum(1)
    return weights @ planes @ weights / np.outer(totals, totals)


def _detail(images: np.ndarray, fine: float, coarse: float) -> np.ndarray:
    """Band-pass [n, 32, 32, 3] to [n, 3, 32, 32], in whole numbers below 127.

    Strong edges are damped, so that one moving object does not outweigh the rest of a scene.
    """
    planes = images.transpose(0, 3, 1, 2).astype(np.float32, order="C")
    band = _blurred(planes, fine) - _blurred(planes, coarse)
    return np.rint(127 * band / (np.abs(band) + 8))


def _outlines(images: np.ndarray) -> np.ndarray:
    """Return int16 [n, 192]: the coarse shapes of each image, as a vector of length 1,000."""
    shapes = _detail(images, 2, 5)[..., 2::4, 2::4].reshape(len(images), -1)
    lengths = np.sqrt(np.square(shapes).sum(1, keepdims=True))
    return np.rint(1000 * shapes / np.maximum(lengths, 1)).astype(np.int16)


def _distances(thumbnails: np.ndarray, pairs: np.ndarray) -> list[float]:
    """Return the distance between the images of each pair of rows, [n, 2]."""
    found: list[float] = []
    inner = SIDE - 2 * SHIFT
    for batch in _batches(pairs):
        first, second = (_detail(thumbnails[rows], 1, 3) for rows in batch.T)
        middle = first[..., SHIFT:-SHIFT:2, SHIFT:-SHIFT:2].reshape(len(batch), -1)
        windows = sliding_window_view(second, (inner, inner), (2, 3))[..., ::2, ::2]
        shifted = windows.transpose(0, 2, 3, 1, 4, 5).reshape(len(batch), -1, middle.shape[1])
        products = np.einsum("nsd,nd->ns", shifted, middle)
        energies = np.einsum("nsd,nsd->ns", shifted, shifted) * np.square(middle).sum(1)[:, None]
        found += (1 - (products / np.sqrt(np.maximum(energies, 1))).max(1)).tolist()
    return found


def _leaves(
    outlines: np.ndarray, rows: np.ndarray, rng: np.random.RandomState
) -> Iterator[np.ndarray]:
    """Halve the rows along random directions, which seldom part two similar images."""
    if len(rows) <= LEAF:
        yield rows
        return
    one, other = outlines[rng.choice(rows, 2)].astype(np.int32)
    ranked = rows[np.argsort(outlines[rows] @ (one - other), kind="stable")]
    for half in np.array_split(ranked, 2):
        yield from _leaves(outlines, half, rng)


def _candidates(outlines: np.ndarray, leaves: list[np.ndarray], groups: np.ndarray) -> np.ndarray:
    """Pair each group with the images outside it whose outlines are most like its own: [n, 2]."""
    count = len(groups)
    best = np.full((count, CANDIDATES), -np.inf, np.float32)
    partners = np.zeros((count, CANDIDATES), int)
    for leaf in leaves:
        vectors, rows = outlines[leaf].astype(np.float32), np.arange(len(leaf))
        scores = vectors @ vectors.T
        scores[groups[leaf, None] == groups[leaf]] = -np.inf
        for _ in range(CANDIDATES):  # each replaces the worst partner so far, if it is better
            nearest, worst = scores.argmax(1), best[leaf].argmin(1)
            is_new = (partners[leaf] != leaf[nearest, None]) | np.isinf(best[leaf])
            better = is_new.all(1) & (scores[rows, nearest] > best[leaf, worst])
            best[leaf[better], worst[better]] = scores[rows, nearest][better]
            partners[leaf[better], worst[better]] = leaf[nearest[better]]
            scores[rows, nearest] = -np.inf
    ranked = np.argsort(-best, axis=None, kind="stable")[: np.isfinite(best).sum()]
    pairs = np.stack([ranked // CANDIDATES, partners.ravel()[ranked]], 1)
    pairs = pairs[np.argsort(groups[pairs[:, 0]], kind="stable")]
    owners = groups[pairs[:, 0]]
    ranks = np.arange(len(pairs)) - np.searchsorted(owners, owners)
    wanted = ranks < CANDIDATES * np.minimum(np.bincount(groups)[owners], 4)
    return np.unique(np.sort(pairs[wanted]), axis=0)


def _groups(pairs: np.ndarray, distances: np.ndarray, limits: list[Limits]) -> np.ndarray:
    """Join images from the nearest pair on, keeping the close links and the isolated chains."""
    count = len(limits)
    chains, groups = DisjointSet(range(count)), DisjointSet(range(count))
    longest = [0.0] * count  # the longest link of each chain, by the chain's root
    pending: dict[int, list[Pair]] = {}  # the links of each chain that are not yet in `groups`

    def keep_if_isolated(root: int, nearest_outside: float) -> None:
        gap, links = nearest_outside / max(longest[root], IDENTICAL), chains.subset_size(root) - 1
        is_isolated = gap >= limits[root].gap and links * math.log(gap) >= math.log(EVIDENCE)
        if is_isolated and longest[root] <= limits[root].loose:
            for link in pending.pop(root, []):
                groups.merge(*link)

    for number in np.argsort(distances, kind="stable"):
        pair, distance = tuple(pairs[number].tolist()), float(distances[number])
        roots = {chains[row] for row in pair}
        if len(roots) == 1:
            continue
        for root in roots:
            keep_if_isolated(root, distance)
        fewer, more = sorted((pending.pop(root, []) for root in roots), key=len)
        more += [*fewer, pair]
        chains.merge(*pair)
        longest[chains[pair[0]]] = distance
        pending[chains[pair[0]]] = more
        if distance <= min(limits[row].close for row in pair):
            groups.merge(*pair)
    if chains.n_subsets > 1:  # the next round looks for what lies outside these
        for root in list(pending):
            keep_if_isolated(root, 1.0)
    return np.array([groups[row] for row in range(count)])
