"""A run, and the hashes that name it and its inputs."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from replaybench.config.parents import parent_settings
from replaybench.config.resolve import resolve
from replaybench.plan.corrections import corrections_of
from replaybench.plan.sources import Sources, Weights
from replaybench.plan.weight_leaks import refuse_leaking_weights
from replaybench.plugins import hashes, registry
from replaybench.provenance.revision import (
    CORE_REVISION,
    FEATURES_REVISION,
    core_edits,
    hashes_with_same_behaviour,
)
from replaybench.settings import DEFAULTS, ID_DEFAULTS, Settings, affecting
from replaybench.settings.datasets import Source
from replaybench.settings.sizes import CACHED, is_downloaded
from replaybench.util.files import digest

STREAM_KEYS = affecting("stream")
MadeFrom = dict[str, str | None]
"""The hash of each thing that a run is made from. `made_from.py` describes the entries."""


@dataclass(frozen=True, kw_only=True)
class Run:
    """One method trained with one seed: its settings, its data and its names."""

    run_id: str
    """The hash of its settings and data."""
    code_hash: str
    """The hash of `made_from`."""
    stream: str
    """The name of the file that holds the order of its samples."""
    settings: Settings
    source: Source
    features: str | None = None
    """The name of the folder of cached encoder features, if it uses any."""
    weights: Weights | None = None
    """The encoder's local weights."""
    backbone_weights: Weights | None = None
    parent: "Run | None" = None
    """The run whose weights this one starts from."""
    made_from: MadeFrom = field(default_factory=dict)
    """The entries that are known before training."""
    mode: dict[str, Any] | None = None
    """How an earlier run was executed, if this one is to repeat it."""

    @functools.cached_property
    def known_hashes(self) -> tuple[str, ...]:
        """The code hashes under which its record may be filed, if it read no further inputs."""
        alike = hashes_with_same_behaviour(str(self.made_from["parts"]))
        code_hashes = [hash_of(self.made_from | {"parts": each}) for each in alike]
        return tuple(dict.fromkeys([*code_hashes, *alike]))

    @functools.cached_property
    def user_plugins(self) -> list[registry.Plugin]:
        """The plugins of this run that the user wrote."""
        if not any(kind_of(entry) == "part" for entry in self.made_from):
            return []
        return [plugin for plugin in registry.of_run(self.settings) if plugin.is_users]

    @property
    def built_in_plugins_hash(self) -> str:
        """The hash that its plugins would have if no user plugin replaced a built-in one."""
        built_in = map(registry.built_in_version, registry.of_run(self.settings))
        return plugins_hash(self.settings, tuple(built_in))

    @functools.cached_property
    def cell(self) -> str:
        """A key that is equal for runs that differ only in their seed."""
        return self.settings.model_copy(update={"seed": 0}).model_dump_json()

    def name_under(self, code_hash: str) -> str:
        """Return the name that the run has under another code hash."""
        return self.name.removesuffix(self.code_hash) + code_hash

    @property
    def located(self) -> Settings:
        """The settings, with `backbone_weights` as an absolute path."""
        path = self.backbone_weights.path if self.backbone_weights else None
        return self.settings.model_copy(update={"backbone_weights": path})

    @property
    def ancestors(self) -> list["Run"]:
        """Its parent, that run's parent, and so on."""
        return [self.parent, *self.parent.ancestors] if self.parent else []

    @property
    def backbone_model(self) -> str | None:
        """The pretrained model that it downloads for its backbone, if any."""
        s = self.settings
        fetches = is_downloaded(s.backbone) and not (s.backbone_weights or self.parent)
        return s.backbone if fetches else None

    @property
    def encoder_model(self) -> str | None:
        """The pretrained model that it downloads to compute its features, if any."""
        s = self.settings
        fetches = self.features and s.encoder != "pixels" and not s.encoder_weights
        return s.encoder if fetches else None

    @property
    def models(self) -> list[str]:
        """The pretrained models that it downloads."""
        return [model for model in (self.backbone_model, self.encoder_model) if model]

    @property
    def needs(self) -> set[str]:
        """The names of the datasets and models that it and its ancestors need."""
        names = {self.settings.dataset, self.settings.backbone}
        if self.features:
            names.add(self.settings.encoder)
        return names | self.parent.needs if self.parent else names

    @functools.cached_property
    def name(self) -> str:
        """The name of its files, such as `cifar10-er-b200-s0-<run id>-<code hash>`."""
        s = self.settings
        words = [self.source.label, s.method]
        for key in "selector", "adapter":
            if getattr(s, key) != DEFAULTS[key]:
                words.append(getattr(s, key))
        words.append(f"b{s.buffer}")
        if s.augment:
            words.append("aug")
        return "-".join([*words, f"s{s.seed}", self.run_id, self.code_hash])


Parents = dict[str, Run]
"""A cache of parent runs by their settings, since many children share one."""


def split_name(name: str) -> tuple[str, str] | None:
    """Return the run id and code hash in a run's name, or None if it is no such name."""
    match = re.search(r"-([0-9a-f]{12})-([0-9a-f]{8})$", name)
    return (match[1], match[2]) if match else None


def make_run(given: Mapping[str, Any], sources: Sources, parents: Parents | None = None) -> Run:
    """Resolve the settings that a user gave, and return their run."""
    name = given.get("dataset", DEFAULTS["dataset"])
    settings = resolve(given, sources.dataset(name))
    return identify(settings, sources, parents)


def identify(settings: Settings, sources: Sources, parents: Parents | None = None) -> Run:
    """Return the run of resolved settings. Files enter its id by content, never by path."""
    source = sources.source(settings.dataset, settings.image_size, settings.split_size)
    if settings.split == "validation":
        source = sources.for_validation(source)
    changed = changed_settings(settings) | {"dataset": source.fingerprint}
    files = {}
    for key in "encoder_weights", "backbone_weights":
        if path := getattr(settings, key):
            files[key] = sources.weights(key, path)
            refuse_leaking_weights(files[key], source, settings.split, sources)
            changed[key] = files[key].fingerprint
    if settings.pretrain_dataset:
        earlier = sources.source(settings.pretrain_dataset, settings.image_size)
        changed["pretrain_dataset"] = earlier.fingerprint
    parent = None
    if given := parent_settings(settings):
        parents = {} if parents is None else parents
        if repr(given) not in parents:
            parents[repr(given)] = make_run(given, sources, parents)
        parent = parents[repr(given)]
    made_from = planned_origin(settings, parent)
    edits = f"+{digest(core_edits())}" if core_edits() else ""
    return Run(
        run_id=digest(changed),
        code_hash=hash_of(made_from),
        stream=_stream_name(settings, source, changed, edits),
        settings=settings,
        source=source,
        features=_features_name(settings, source, changed, edits),
        weights=files.get("encoder_weights"),
        backbone_weights=files.get("backbone_weights"),
        parent=parent,
        made_from=made_from,
    )


def _stream_name(settings: Settings, source: Source, changed: dict[str, Any], edits: str) -> str:
    scenario = registry.find("scenario", settings.scenario)
    prefix, core = f"{scenario.name}.", f"{CORE_REVISION}{edits}"
    relevant = {k: v for k, v in changed.items() if k in STREAM_KEYS or k.startswith(prefix)}
    name = digest([source.fingerprint, relevant, core, hashes.plugin_code_hash((scenario,))])
    return f"{source.label}-{scenario.name}-s{settings.seed}-{name}"


def _features_name(
    settings: Settings, source: Source, changed: dict[str, Any], edits: str
) -> str | None:
    if not _needs_features(settings):
        return None
    encoder = {key: value for key, value in changed.items() if key.startswith("encoder")}
    if settings.backbone == CACHED:  # both splits, but only the images that can be asked for
        encoder["per_class"] = settings.train_per_class, settings.test_per_class
    label = re.sub(r"[^A-Za-z0-9_]+", "_", settings.encoder)[-40:]
    name = digest([source.fingerprint, encoder, FEATURES_REVISION + edits])
    return f"{source.label}-{label}-{name}"


def changed_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings that a run id hashes: those that differ from their first default."""
    fields = registry.option_fields()
    return {
        key: value
        for key, value in settings.flat().items()
        if value != (ID_DEFAULTS[key] if key in ID_DEFAULTS else fields[key].default)
    }


def planned_origin(settings: Settings, parent: Run | None) -> MadeFrom:
    """Return the entries of a run's `made_from` that are known before training."""
    used = tuple(registry.of_run(settings))
    ancestors = [parent, *parent.ancestors] if parent else []
    parents = {f"parent {number}": run.run_id for number, run in enumerate(ancestors, 1)}
    plugins = {"parts": plugins_hash(settings, used), **hashes.user_code_entries(used)}
    return {**plugins, **core_edits(), **parents}


def plugins_hash(settings: Settings, used: tuple[registry.Plugin, ...]) -> str:
    """Return the hash of a run's plugins, the core's revision and any corrections."""
    features = FEATURES_REVISION if _needs_features(settings) else None
    corrections = corrections_of(settings, used)
    return digest([str(CORE_REVISION), features, hashes.plugin_code_hash(used), *corrections], 8)


def kind_of(entry: str) -> str:
    """Return the kind of a `made_from` entry, which is its first word."""
    return entry.partition(" ")[0]


def hash_of(made_from: MadeFrom) -> str:
    """Return a run's code hash. Models are left out, since a project pins one revision of each."""
    named = {entry: value for entry, value in made_from.items() if kind_of(entry) != "model"}
    return digest(named, 8) if len(named) > 1 else str(named["parts"])


def _needs_features(settings: Settings) -> bool:
    selector = registry.find("selector", settings.selector).about
    return selector.needs_features or settings.backbone == CACHED
