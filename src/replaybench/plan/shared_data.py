"""Give all cells of a study the same split and the same dataset cache."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from replaybench.config.resolve import resolve_unchecked
from replaybench.plan.cells import Point, settings_in
from replaybench.plan.sources import Sources
from replaybench.plan.studies import Values
from replaybench.settings import DEFAULTS
from replaybench.settings.datasets import Dataset


def shared_datasets(points: list[Point], sources: Sources) -> Callable[[Values], Dataset]:
    """Return a function from a cell's settings to its dataset, as the whole study shares it.

    Cells that set no `image_size` store a user's images at the largest size that any pretrained
    model in the study needs. Cells that differ in size draw their split at one common size.
    """
    shared: dict[str, Dataset] = {}

    def dataset_of(given: Values) -> Dataset:
        return shared.get(_dataset_name(given)) or sources.dataset(_dataset_name(given))

    def side_of(given: Values) -> int:
        return resolve_unchecked(given, dataset_of(given)).settings.image_size

    cells = [(point, settings_in(point.layers())) for point in points]
    for _, given in cells:
        dataset = dataset_of(given)
        if dataset.side_for and "image_size" not in given and side_of(given) > dataset.side:
            shared[_dataset_name(given)] = replace(dataset, least_side=side_of(given))

    sides_by_dataset = defaultdict[str, set[int]](set)
    for point, given in cells:
        if not (dataset := dataset_of(given)).drawn:
            continue
        tuned = [given | {"image_size": n} for n in point.search_grid().get("image_size", ())]
        sides = sides_by_dataset[_dataset_name(given)]
        sides.update(map(side_of, tuned or [given]))
        if len(sides) > 1:
            common = dataset.side if dataset.side in sides else min(sides)
            shared[_dataset_name(given)] = replace(dataset, split_side=common)
    return dataset_of


def _dataset_name(given: Values) -> str:
    return str(given.get("dataset", DEFAULTS["dataset"]))
