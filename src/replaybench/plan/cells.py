"""Where a study's cells stand, and the settings that the study gives each."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from replaybench.config.resolve import resolve_unchecked
from replaybench.config.setting_sources import as_yaml
from replaybench.errors import unknown
from replaybench.plan.studies import Study, Values
from replaybench.plugins import registry
from replaybench.settings import DEFAULTS
from replaybench.settings.datasets import Dataset
from replaybench.util.files import digest

SETTINGS, GRID, OVERRIDES = "the study's settings", "the study's grid", "the study's overrides"
ITS_OVERRIDES = "the study's overrides for the variant"
NO_SETTINGS = ("label", "maths", "colour", "seed", "seeds")
"""What else a variant or an override may hold."""


def among(value: Any, wanted: Any) -> bool:
    return value == wanted or (isinstance(wanted, list) and value in wanted)


def product(grid: Mapping[str, list[Any]]) -> Iterator[Values]:
    return (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))


def variant_of(name: Any, variants: dict[str, Values]) -> Values:
    """What a name on the method axis stands for."""
    if not isinstance(name, str) or (name not in variants and name not in registry.every("method")):
        raise unknown("method", name, [*variants, *registry.every("method")])
    if name in variants:
        return {"method": DEFAULTS["method"], "label": name} | variants[name]
    about = registry.find("method", name).about
    return {"method": name, "label": about.label, "colour": about.colour}


@dataclass(frozen=True)
class Point:
    """One place in a study's grid."""

    at: Values
    study: Study
    variants: dict[str, Values]
    dataset_of: Callable[[Any], Dataset]

    @property
    def name(self) -> str:
        return (DEFAULTS | self.study.settings | self.at)["method"]

    @property
    def names(self) -> list[str]:
        """Under which `overrides` and `search` may speak of it: its method's, then its own."""
        return list(dict.fromkeys([variant_of(self.name, self.variants)["method"], self.name]))

    def layers(self, adjusted: bool = True) -> dict[str, Values]:
        """What the study gives, by where it says so. Later ones win."""
        study, (base, *own) = self.study, self.names
        is_variant = self.name in self.variants
        general, particular = dict(study.overrides.get(base, {})), Values()
        for name in own:
            particular |= study.overrides.get(name, {})
        if is_variant and not own:  # it has its method's name
            general, particular = {}, general
        for adjustment in study.cells if adjusted else ():
            if self.meets(adjustment.where):
                named = is_variant and "method" in adjustment.where
                (particular if named else general).update(adjustment.settings)
        stands_for = variant_of(self.name, self.variants)
        if not is_variant:
            return {SETTINGS: study.settings, GRID: self.at | stands_for, OVERRIDES: general}
        layers = {SETTINGS: study.settings, GRID: self.at, OVERRIDES: general}
        return layers | {f"the variant {self.name}": stands_for, ITS_OVERRIDES: particular}

    def axes_searched(self) -> dict[str, list[Any]]:
        """A variant's own values are searched only if that is said of the variant itself."""
        if not (search := self.study.search):
            return {}
        general = search.grid | search.methods.get(self.names[0], {})
        kept = {k: v for k, v in general.items() if k not in self.variants.get(self.name, ())}
        return kept | search.methods.get(self.name, {})

    def meets(self, rule: Values) -> bool:
        """A key that is on no axis is held against what the run would really have."""
        stated = self.study.settings | self.at | {"method": self.name}
        if not all(among(stated[key], rule[key]) for key in rule.keys() & stated.keys()):
            return False
        if rule.keys() <= stated.keys():
            return True
        given = settings_in(self.layers(adjusted=False))
        dataset = self.dataset_of(given.get("dataset", DEFAULTS["dataset"]))
        resolved = resolve_unchecked(given, dataset).settings.flat() | given
        return all(among(resolved.get(key), rule[key]) for key in rule.keys() - stated.keys())


def settings_in(layers: dict[str, Values]) -> Values:
    return {k: v for values in layers.values() for k, v in values.items() if k not in NO_SETTINGS}


def overruled(layers: dict[str, Values]) -> dict[str, str]:
    """The study's values that it then replaces, other than as `overrides` are meant to."""
    found = {}
    for key in sorted(settings_in(layers).keys() - {"method"}):
        *earlier, last = (source for source, values in layers.items() if key in values)
        for source in earlier:
            meant = last in (OVERRIDES, ITS_OVERRIDES) and source != GRID
            meant |= source == OVERRIDES or (source, last) == (SETTINGS, GRID)
            if layers[source][key] != layers[last][key] and not meant:
                found[key] = f"in {source} gives way to {as_yaml(layers[last][key])} from {last}"
    return found


def whole_grid(
    study: Study, variants: dict[str, Values], dataset_of: Callable[[Any], Dataset]
) -> list[Point]:
    """Every combination of the grid's values, before `exclude` and `include`."""
    return [Point(at, study, variants, dataset_of) for at in product(_axes(study))]


def _axes(study: Study) -> dict[str, list[Any]]:
    return {key: values for key, values in study.grid.items() if key != "seed"}


def points(
    study: Study, variants: dict[str, Values], dataset_of: Callable[[Any], Dataset]
) -> list[Point]:
    """The grid less `exclude`, then each `include` crossed with the axes that it leaves open."""
    found = whole_grid(study, variants, dataset_of)
    found = [point for point in found if not any(map(point.meets, study.exclude))]
    for extra in study.include:
        crossed = product(_axes(study) | {key: [value] for key, value in extra.items()})
        found += [Point(at, study, variants, dataset_of) for at in crossed]
    return list({digest(repr(sorted(point.at.items()))): point for point in found}.values())
