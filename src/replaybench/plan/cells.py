"""Expand a study's grid into points, and work out the settings that the study gives each."""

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

SETTINGS, GRID, OVERRIDES = "the study's settings", "the study's grid", "the study's overrides"
VARIANT_OVERRIDES = "the study's overrides for the variant"
NOT_SETTINGS = ("label", "maths", "colour", "seed", "seeds")
"""The other keys that a variant or an override may hold."""

Layers = dict[str, Values]
"""Settings, by the part of the study that gives them. Later layers take precedence."""


def value_matches(value: Any, wanted: Any) -> bool:
    """Return whether a value equals `wanted`, or is in it if that is a list."""
    return value == wanted or (isinstance(wanted, list) and value in wanted)


def product(grid: Mapping[str, list[Any]]) -> Iterator[Values]:
    """Yield every combination of a grid's values."""
    return (dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values()))


def variant_of(name: Any, variants: dict[str, Values]) -> Values:
    """Return the settings and label that a method's or a variant's name stands for."""
    if not isinstance(name, str) or (name not in variants and name not in registry.every("method")):
        raise unknown("method", name, [*variants, *registry.every("method")])
    if name in variants:
        return {"method": DEFAULTS["method"], "label": name} | variants[name]
    about = registry.find("method", name).about
    return {"method": name, "label": about.label, "colour": about.colour}


@dataclass(frozen=True)
class Point:
    """One combination of values in a study's grid, before its settings are resolved."""

    at: Values
    """Its value on each axis."""
    study: Study
    variants: dict[str, Values]
    dataset_of: Callable[[Any], Dataset]

    @property
    def name(self) -> str:
        """The name of its method or variant."""
        return (DEFAULTS | self.study.settings | self.at)["method"]

    @property
    def method(self) -> str:
        """The name of its method; for a variant, of the method that it is based on."""
        return variant_of(self.name, self.variants)["method"]

    def layers(self, with_rules: bool = True) -> Layers:
        """Return what the study sets for this point, with or without its `cells` rules.

        A variant's own values beat what is set for its base method, but not what is set for the
        variant by name.
        """
        study, is_variant = self.study, self.name in self.variants
        for_method = dict(study.overrides.get(self.method, {}))
        for_variant = dict(study.overrides.get(self.name, {}))
        if is_variant and self.name == self.method:
            for_method = {}
        for rule in study.cells:
            if not (with_rules and self.matches(rule.where)):
                continue
            if is_variant and "method" in rule.where:
                for_variant.update(rule.settings)
            else:
                for_method.update(rule.settings)
        named = variant_of(self.name, self.variants)
        if not is_variant:
            return {SETTINGS: study.settings, GRID: self.at | named, OVERRIDES: for_method}
        layers = {SETTINGS: study.settings, GRID: self.at, OVERRIDES: for_method}
        return layers | {f"the variant {self.name}": named, VARIANT_OVERRIDES: for_variant}

    def search_grid(self) -> dict[str, list[Any]]:
        """Return the values to tune. A variant's own settings are tuned only if it is named."""
        if not (search := self.study.search):
            return {}
        general = search.grid | search.methods.get(self.method, {})
        kept = {k: v for k, v in general.items() if k not in self.variants.get(self.name, ())}
        return kept | search.methods.get(self.name, {})

    def matches(self, rule: Values) -> bool:
        """Return whether a rule selects this point.

        A key that the study does not set is compared with the value that the run would have.
        """
        stated = self.study.settings | self.at | {"method": self.name}
        if not all(value_matches(stated[key], rule[key]) for key in rule.keys() & stated.keys()):
            return False
        if not (unstated := rule.keys() - stated.keys()):
            return True
        given = settings_in(self.layers(with_rules=False))
        dataset = self.dataset_of(given.get("dataset", DEFAULTS["dataset"]))
        resolved = resolve_unchecked(given, dataset).settings.flat() | given
        return all(value_matches(resolved.get(key), rule[key]) for key in unstated)


def settings_in(layers: Layers) -> Values:
    """Merge layers into one dictionary of settings, without labels, colours and seeds."""
    return {k: v for values in layers.values() for k, v in values.items() if k not in NOT_SETTINGS}


def overruled(layers: Layers) -> dict[str, str]:
    """Return a notice for each value that a later layer replaces in a way that may surprise."""
    notices = {}
    for key in sorted(settings_in(layers).keys() - {"method"}):
        *earlier, last = (source for source, values in layers.items() if key in values)
        for source in earlier:
            is_override = last in (OVERRIDES, VARIANT_OVERRIDES) and source != GRID
            is_usual = is_override or source == OVERRIDES or (source, last) == (SETTINGS, GRID)
            if layers[source][key] != layers[last][key] and not is_usual:
                notices[key] = f"in {source} gives way to {as_yaml(layers[last][key])} from {last}"
    return notices


def grid_points(
    study: Study, variants: dict[str, Values], dataset_of: Callable[[Any], Dataset]
) -> tuple[list[Point], list[Point]]:
    """Return the points of the full grid, and the points after `exclude` and `include`.

    Each `include` is crossed with the axes that it leaves open.
    """
    axes = {key: values for key, values in study.grid.items() if key != "seed"}
    full = [Point(at, study, variants, dataset_of) for at in product(axes)]
    kept = [point for point in full if not any(map(point.matches, study.exclude))]
    for extra in study.include:
        crossed = product(axes | {key: [value] for key, value in extra.items()})
        kept += [Point(at, study, variants, dataset_of) for at in crossed]
    distinct = {repr(sorted(point.at.items())): point for point in kept}
    return full, list(distinct.values())
