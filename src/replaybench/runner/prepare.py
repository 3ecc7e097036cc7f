"""Make a run's store, stream and features, unless another process already has."""

import contextlib
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from replaybench.config.model_inputs import PINNED
from replaybench.config.project import Project
from replaybench.data.cache import DatasetCache
from replaybench.data.download import download
from replaybench.data.integrity import is_whole
from replaybench.errors import UnavailableError
from replaybench.plan.runs import Run
from replaybench.plan.sources import NoCopyError
from replaybench.settings import Settings
from replaybench.settings.datasets import DATASETS, Source
from replaybench.settings.sizes import CACHED
from replaybench.streams.build import build_stream
from replaybench.streams.stream import Stream
from replaybench.util.files import read_json, stat_digest, walk, write_bytes, write_json

if TYPE_CHECKING:
    from replaybench.models.encoders import Encoder

log = logging.getLogger(__name__)


def ensure_download(project: Project, name: str) -> Path:
    if not DATASETS[name].checksums and name != "digits":
        raise NoCopyError(name)
    with project.lock(f"download-{name}"):
        hashes = project.dataset_memo(f"download-{name}")
        download(name, DATASETS[name], project.downloads(name), project.machine.mirrors, hashes)
    return project.downloads(name)


def ensure_pretrained(project: Project, run: Run, model: str) -> None:
    """`model` is one of the run's. Building it downloads it."""
    from replaybench.models.classifier import Classifier
    from replaybench.models.encoders import Encoder

    with pinned(project, model):
        if model == run.backbone_model:
            Classifier(run.settings, classes=2)
        else:
            Encoder(model, run.settings.encoder_size, None, "cpu")
    write_json(project.pretrained(model), {"model": model})


@contextlib.contextmanager
def pinned(project: Project, model: str | None) -> Iterator[None]:
    """Within this, the model loads at the project's revision. Its first use fixes that."""
    from replaybench.models import pretrained

    if model:
        PINNED[model] = project.pinned_revision(model)
    yield
    if model:
        _pin(project, model, pretrained.revision(model))


def _pin(project: Project, model: str, revision: str | None) -> None:
    if revision and not project.pin(model).exists():
        write_json(project.pin(model), {"format": 1, "model": model, "revision": revision})


def ensure_downloads(project: Project, run: Run) -> None:
    """All that the run would otherwise download."""
    if not run.source.path and not project.store(run.source.key).exists():
        ensure_download(project, run.source.dataset)
    for model in run.models:
        if not project.pretrained(model).exists():
            ensure_pretrained(project, run, model)


def ensure_cache(project: Project, source: Source) -> Path:
    folder = project.store(source.key)
    project = Project(project.root) if project.output_root else project
    checked = project.work / "checked" / source.key
    with project.lock(source.key):
        if not _is_sound(folder, checked):
            from replaybench.data.ingest import build_cache

            origin = Path(source.path) if source.path else ensure_download(project, source.dataset)
            if source.path and not origin.exists():
                cure = "Run 'dvc pull', or restore the data."
                raise UnavailableError(
                    source.dataset, f"neither {origin} nor its dataset cache is here. {cure}"
                )
            log.info("Building the dataset cache %s", source.key)
            build_cache(source, origin, folder, project.work)
        _update_class_names(folder / "store.json", list(source.class_names))
        write_bytes(checked, _stamp(folder))
    return folder


def _update_class_names(file: Path, names: list[str]) -> None:
    """Names are no part of a fingerprint, so a cache outlives a renaming of its classes."""
    about = json.loads(file.read_bytes())
    if names != about["class_names"] and len(names) == len(about["class_names"]):
        write_json(file, about | {"class_names": names})


def _stamp(folder: Path) -> bytes:
    return stat_digest(walk(folder)).encode()


def _is_sound(folder: Path, checked: Path) -> bool:
    """A store is read through again whenever its files have been touched."""
    if not (folder / "store.json").exists():
        return False
    if (checked.exists() and checked.read_bytes() == _stamp(folder)) or is_whole(folder):
        return True
    log.warning("The dataset cache %s is damaged, and is built again", folder)
    return False


def stream_for(run: Run, store: DatasetCache) -> Stream:
    return build_stream(
        run.settings, store.labels["train"], store.labels["test"], store.times, store.held
    )


def ensure_stream(project: Project, run: Run) -> Path:
    file = project.stream(run.stream)
    if not file.exists():
        stream_for(run, DatasetCache(ensure_cache(project, run.source))).save(file, project.work)
    return file


def ensure_features(project: Project, run: Run) -> Path:
    folder, model = project.features(str(run.features)), run.encoder_model
    with project.lock(folder.name):
        if (about := folder / "features.json").exists():
            made_with = read_json(about, "features", 1, f"Delete {folder}.").get("revision")
            if not (model and made_with):
                return folder
            _pin(project, model, made_with)
            if made_with == project.pinned_revision(model):
                return folder
        _extract(project, run, folder)
    return folder


def load_encoder(project: Project, s: Settings, weights: str | None) -> "Encoder":
    """Return the frozen encoder of these settings: from the file `weights`, or else as pinned."""
    from replaybench.models.encoders import Encoder
    from replaybench.runner.devices import choose_device

    is_downloaded = s.encoder != "pixels" and not weights
    with pinned(project, s.encoder if is_downloaded else None):
        return Encoder(
            s.encoder,
            s.encoder_size,
            weights,
            choose_device(project.machine),
            precision=s.encoder_precision,
            normalize=s.encoder_normalize,
            resize=s.encoder_resize,
            crop=s.encoder_crop,
        )


def _extract(project: Project, run: Run, folder: Path) -> None:
    from replaybench.models.extract import ImageSubset, extract
    from replaybench.runner.devices import keep_freed_memory

    keep_freed_memory()
    s = run.settings
    encoder = load_encoder(project, s, run.weights.path if run.weights else None)
    store = DatasetCache(ensure_cache(project, run.source))
    chosen = (
        ImageSubset(store, s.train_per_class, s.test_per_class) if s.backbone == CACHED else None
    )
    images = chosen or store.images["train"]
    extract(images, encoder, folder, project.work / "features" / folder.name)
