"""A run, with the names under which it and its inputs are filed."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from replaybench.data.catalog import Source
from replaybench.files import digest
from replaybench.models.sizes import CACHED
from replaybench.plan import parts
from replaybench.plan.codehash import code_hash
from replaybench.plan.parents import parent_settings
from replaybench.plan.project import PACKAGE
from replaybench.plan.resolve import parts_of, resolve
from replaybench.plan.settings import DEFAULTS, STREAM_KEYS, Settings
from replaybench.plan.sources import Sources, Weights

LOOP = PACKAGE / "engine" / "loop.py"
BUILD_STREAM = PACKAGE / "streams" / "build.py"
EXTRACT = PACKAGE / "data" / "extract.py"


@dataclass(frozen=True)
class Run:
    run_id: str
    code_hash: str
    stream: str
    settings: Settings
    source: Source
    features: str | None = None
    weights: Weights | None = None
    backbone_weights: Weights | None = None
    parent: "Run | None" = None
    """The run whose weights this one starts from."""

    @property
    def located(self) -> Settings:
        """The settings, with the backbone's file as a full path."""
        path = self.backbone_weights.path if self.backbone_weights else None
        return self.settings.model_copy(update={"backbone_weights": path})

    @property
    def ancestors(self) -> list["Run"]:
        return [self.parent, *self.parent.ancestors] if self.parent else []

    @property
    def needs(self) -> set[str]:
        """The names of the data and models that it and its ancestors are made from."""
        names = {self.settings.dataset, self.settings.backbone}
        if self.features:
            names.add(self.settings.encoder)
        return names | self.parent.needs if self.parent else names

    @functools.cached_property
    def name(self) -> str:
        s = self.settings
        words = [self.source.label, s.method, s.selector * (s.selector != DEFAULTS["selector"])]
        words += [s.adapter * (s.adapter != DEFAULTS["adapter"])]
        words += [f"b{s.buffer}", "aug" * s.augment, f"s{s.seed}"]
        return "-".join([*filter(None, words), self.run_id, self.code_hash])


def split_name(name: str) -> tuple[str, str] | None:
    """The run id and code hash in a run's name."""
    match = re.search(r"-([0-9a-f]{12})-([0-9a-f]{8})$", name)
    return (match[1], match[2]) if match else None


def make_run(given: Mapping[str, Any], sources: Sources) -> Run:
    name = given.get("dataset", DEFAULTS["dataset"])
    settings = resolve(given, sources.dataset(name))
    return identify(settings, sources)


def identify(settings: Settings, sources: Sources) -> Run:
    """Files enter an id by their content, never by their path."""
    source, changed = (
        sources.source(settings.dataset, settings.image_size),
        changed_settings(settings),
    )
    changed["dataset"] = source.fingerprint
    files = {}
    for key in "encoder_weights", "backbone_weights":
        if path := getattr(settings, key):
            files[key] = sources.weights(key, path)
            changed[key] = files[key].fingerprint
    if settings.pretrain_dataset:
        changed["pretrain_dataset"] = sources.source(
            settings.pretrain_dataset, settings.image_size
        ).fingerprint
    features = _features_name(settings, source, changed) if _needs_features(settings) else None
    given = parent_settings(settings)
    parent = make_run(given, sources) if given else None
    scenario = parts.find("scenario", settings.scenario)
    stream = {k: v for k, v in changed.items() if k in STREAM_KEYS or k.startswith(scenario.name)}
    stream_code = code_hash(BUILD_STREAM, scenario.path)
    stream_id = digest([source.fingerprint, stream, stream_code])
    stream_name = f"{source.label}-{scenario.name}-s{settings.seed}-{stream_id}"
    return Run(
        digest(changed), code_of(settings), stream_name, settings, source, features,
        files.get("encoder_weights"), files.get("backbone_weights"), parent,
    )  # fmt: skip


def _features_name(settings: Settings, source: Source, changed: dict[str, Any]) -> str:
    encoder = {key: value for key, value in changed.items() if key.startswith("encoder")}
    if settings.backbone == CACHED:  # both splits, but only the images that can be asked for
        encoder["per_class"] = settings.train_per_class, settings.test_per_class
    label = re.sub(r"[^A-Za-z0-9_]+", "_", settings.encoder)[-40:]
    return f"{source.label}-{label}-{digest([source.fingerprint, encoder, code_hash(EXTRACT)])}"


def changed_settings(settings: Settings) -> dict[str, Any]:
    """The settings that are not at the default in their schema."""
    defaults = dict(DEFAULTS)
    for part in parts_of(settings):
        defaults |= {f"{part.name}.{k}": f.default for k, f in part.options.model_fields.items()}
    return {key: value for key, value in settings.flat().items() if value != defaults[key]}


def code_of(settings: Settings) -> str:
    paths = [part.path for part in parts_of(settings)] + [EXTRACT] * _needs_features(settings)
    return code_hash(LOOP, BUILD_STREAM, *paths)


def _needs_features(settings: Settings) -> bool:
    selector = parts.find("selector", settings.selector).about
    return selector.needs_features or settings.backbone == CACHED
