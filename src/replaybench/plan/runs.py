"""A run, with the names under which it and its inputs are filed."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from replaybench.plan.sources import Sources, Weights
from replaybench.spec import parts
from replaybench.spec.catalog import Source
from replaybench.spec.parents import parent_settings
from replaybench.spec.resolve import resolve
from replaybench.spec.revision import (
    CORE_REVISION,
    FEATURES_REVISION,
    core_version,
    hashes_with_same_behaviour,
)
from replaybench.spec.settings import DEFAULTS, UNNAMED, Settings, affecting
from replaybench.spec.sizes import CACHED, is_downloaded
from replaybench.util.files import digest

STREAM_KEYS = affecting("stream")


@dataclass(frozen=True, kw_only=True)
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
    core: str = str(CORE_REVISION)
    """What stands for the core in `code_hash`."""

    @functools.cached_property
    def current_hashes(self) -> tuple[str, ...]:
        """Its code hash, and any earlier ones whose behaviour has been shown to be the same."""
        return self.code_hash, *hashes_with_same_behaviour(self.code_hash)

    def name_under(self, code_hash: str) -> str:
        return self.name.removesuffix(self.code_hash) + code_hash

    @property
    def located(self) -> Settings:
        """The settings, with the backbone's file as a full path."""
        path = self.backbone_weights.path if self.backbone_weights else None
        return self.settings.model_copy(update={"backbone_weights": path})

    @property
    def ancestors(self) -> list["Run"]:
        return [self.parent, *self.parent.ancestors] if self.parent else []

    @property
    def backbone_model(self) -> str | None:
        """The pretrained model that it downloads for its backbone, if any."""
        s = self.settings
        fetches = is_downloaded(s.backbone) and not (s.backbone_weights or self.parent)
        return s.backbone if fetches else None

    @property
    def encoder_model(self) -> str | None:
        """Likewise, for its features."""
        s = self.settings
        fetches = self.features and s.encoder != "pixels" and not s.encoder_weights
        return s.encoder if fetches else None

    @property
    def models(self) -> list[str]:
        return [model for model in (self.backbone_model, self.encoder_model) if model]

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
        words = [self.source.label, s.method]
        for key in "selector", "adapter":
            if getattr(s, key) != DEFAULTS[key]:
                words.append(getattr(s, key))
        words.append(f"b{s.buffer}")
        if s.augment:
            words.append("aug")
        return "-".join([*words, f"s{s.seed}", self.run_id, self.code_hash])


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
    source = sources.source(settings.dataset, settings.image_size)
    changed = changed_settings(settings) | {"dataset": source.fingerprint}
    files = {}
    for key in "encoder_weights", "backbone_weights":
        if path := getattr(settings, key):
            files[key] = sources.weights(key, path)
            changed[key] = files[key].fingerprint
    if settings.pretrain_dataset:
        earlier = sources.source(settings.pretrain_dataset, settings.image_size)
        changed["pretrain_dataset"] = earlier.fingerprint
    core, given = core_version(sources.project.machine.core_edits), parent_settings(settings)
    return Run(
        run_id=digest(changed),
        code_hash=code_of(settings, core),
        stream=_stream_name(settings, source, changed, core),
        settings=settings,
        source=source,
        features=_features_name(settings, source, changed, core),
        weights=files.get("encoder_weights"),
        backbone_weights=files.get("backbone_weights"),
        parent=make_run(given, sources) if given else None,
        core=core,
    )


def _stream_name(settings: Settings, source: Source, changed: dict[str, Any], core: str) -> str:
    scenario = parts.find("scenario", settings.scenario)
    own = {
        k: v for k, v in changed.items() if k in STREAM_KEYS or k.startswith(f"{scenario.name}.")
    }
    name = digest([source.fingerprint, own, core, parts.code_of((scenario,))])
    return f"{source.label}-{scenario.name}-s{settings.seed}-{name}"


def _features_name(
    settings: Settings, source: Source, changed: dict[str, Any], core: str
) -> str | None:
    if not _needs_features(settings):
        return None
    encoder = {key: value for key, value in changed.items() if key.startswith("encoder")}
    if settings.backbone == CACHED:  # both splits, but only the images that can be asked for
        encoder["per_class"] = settings.train_per_class, settings.test_per_class
    edits = core.removeprefix(str(CORE_REVISION))
    label = re.sub(r"[^A-Za-z0-9_]+", "_", settings.encoder)[-40:]
    return (
        f"{source.label}-{label}-{digest([source.fingerprint, encoder, FEATURES_REVISION + edits])}"
    )


def changed_settings(settings: Settings) -> dict[str, Any]:
    """The settings that a run id names."""
    fields = parts.option_fields()
    return {
        key: value
        for key, value in settings.flat().items()
        if value != (UNNAMED[key] if key in UNNAMED else fields[key].default)
    }


def code_of(settings: Settings, core: str) -> str:
    features = FEATURES_REVISION if _needs_features(settings) else None
    return digest([core, features, parts.code_of(tuple(parts.of_run(settings)))], 8)


def _needs_features(settings: Settings) -> bool:
    selector = parts.find("selector", settings.selector).about
    return selector.needs_features or settings.backbone == CACHED
