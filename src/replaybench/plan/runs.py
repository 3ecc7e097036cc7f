"""A run, with the names under which it and its inputs are filed."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from replaybench.config.parents import parent_settings
from replaybench.config.resolve import resolve
from replaybench.plan.corrections import corrections_of
from replaybench.plan.earlier_split import refuse_other_split
from replaybench.plan.sources import Sources, Weights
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
"""See `origin.py`."""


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
    made_from: MadeFrom = field(default_factory=dict)
    """As far as planning knows. `code_hash` is the hash of this."""
    mode: dict[str, Any] | None = None
    """How an earlier run was executed, if this one is to repeat it."""

    @functools.cached_property
    def known_hashes(self) -> tuple[str, ...]:
        """Under which its record may be filed, unless more was observed than planning knew."""
        alike = hashes_with_same_behaviour(str(self.made_from["parts"]))
        hashes = [hash_of(self.made_from | {"parts": each}) for each in alike]
        return tuple(dict.fromkeys([*hashes, *alike]))

    @functools.cached_property
    def user_plugins(self) -> list[registry.Plugin]:
        has_any = any(kind_of(entry) == "part" for entry in self.made_from)
        return [part for part in registry.of_run(self.settings) if part.is_users] if has_any else []

    @property
    def shipped_plugins_hash(self) -> str:
        """What `parts` would be if none of the user's stood in for one of ours."""
        return plugins_hash(
            self.settings, tuple(map(registry.built_in_version, registry.of_run(self.settings)))
        )

    @functools.cached_property
    def cell(self) -> str:
        """The same for runs that differ only in their seeds."""
        return self.settings.model_copy(update={"seed": 0}).model_dump_json()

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


Parents = dict[str, Run]
"""The parent runs that a plan has named so far, by their settings. Many children share each."""


def split_name(name: str) -> tuple[str, str] | None:
    """The run id and code hash in a run's name."""
    match = re.search(r"-([0-9a-f]{12})-([0-9a-f]{8})$", name)
    return (match[1], match[2]) if match else None


def make_run(given: Mapping[str, Any], sources: Sources, parents: Parents | None = None) -> Run:
    """Resolve these settings, and name their run."""
    name = given.get("dataset", DEFAULTS["dataset"])
    settings = resolve(given, sources.dataset(name))
    return identify(settings, sources, parents)


def identify(settings: Settings, sources: Sources, parents: Parents | None = None) -> Run:
    """Name the run of these settings. Files enter its id by their content, never by their path."""
    source = sources.source(settings.dataset, settings.image_size, settings.split_size)
    if settings.split == "validation":
        source = sources.for_validation(source)
    changed = changed_settings(settings) | {"dataset": source.fingerprint}
    files = {}
    for key in "encoder_weights", "backbone_weights":
        if path := getattr(settings, key):
            files[key] = sources.weights(key, path)
            refuse_other_split(files[key], source, settings.split, sources)
            changed[key] = files[key].fingerprint
    if settings.pretrain_dataset:
        earlier = sources.source(settings.pretrain_dataset, settings.image_size)
        changed["pretrain_dataset"] = earlier.fingerprint
    parents, parent = {} if parents is None else parents, None
    if given := parent_settings(settings):
        if repr(given) not in parents:
            parents[repr(given)] = make_run(given, sources, parents)
        parent = parents[repr(given)]
    made_from = planned_origin(settings, parent)
    core = f"{CORE_REVISION}+{digest(core_edits())}" if core_edits() else str(CORE_REVISION)
    return Run(
        run_id=digest(changed),
        code_hash=hash_of(made_from),
        stream=_stream_name(settings, source, changed, core),
        settings=settings,
        source=source,
        features=_features_name(settings, source, changed, core),
        weights=files.get("encoder_weights"),
        backbone_weights=files.get("backbone_weights"),
        parent=parent,
        made_from=made_from,
    )


def _stream_name(settings: Settings, source: Source, changed: dict[str, Any], core: str) -> str:
    scenario = registry.find("scenario", settings.scenario)
    own = {
        k: v for k, v in changed.items() if k in STREAM_KEYS or k.startswith(f"{scenario.name}.")
    }
    name = digest([source.fingerprint, own, core, hashes.plugin_code_hash((scenario,))])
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
    fields = registry.option_fields()
    return {
        key: value
        for key, value in settings.flat().items()
        if value != (ID_DEFAULTS[key] if key in ID_DEFAULTS else fields[key].default)
    }


def planned_origin(settings: Settings, parent: Run | None) -> MadeFrom:
    used, ancestors = (
        tuple(registry.of_run(settings)),
        [parent, *parent.ancestors] if parent else [],
    )
    parents = {f"parent {number}": run.run_id for number, run in enumerate(ancestors, 1)}
    return {
        "parts": plugins_hash(settings, used),
        **hashes.user_code_entries(used),
        **core_edits(),
        **parents,
    }


def plugins_hash(settings: Settings, used: tuple[registry.Plugin, ...]) -> str:
    features = FEATURES_REVISION if _needs_features(settings) else None
    corrections = corrections_of(settings, used)
    return digest([str(CORE_REVISION), features, hashes.plugin_code_hash(used), *corrections], 8)


def kind_of(entry: str) -> str:
    return entry.partition(" ")[0]


def hash_of(made_from: MadeFrom) -> str:
    """A project has one revision of a model at a time, so that need not tell records apart."""
    named = {entry: value for entry, value in made_from.items() if kind_of(entry) != "model"}
    return digest(named, 8) if len(named) > 1 else str(named["parts"])


def _needs_features(settings: Settings) -> bool:
    selector = registry.find("selector", settings.selector).about
    return selector.needs_features or settings.backbone == CACHED
