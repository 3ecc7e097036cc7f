"""Make a run's downloads, dataset cache, stream and features, unless they exist already."""

import contextlib
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
    """Download a dataset's official files if they are missing, and return their folder."""
    if not DATASETS[name].checksums and name != "digits":
        raise NoCopyError(name)
    with project.lock(f"download-{name}"):
        hashes = project.dataset_memo(f"download-{name}")
        download(name, DATASETS[name], project.downloads(name), project.machine.mirrors, hashes)
    return project.downloads(name)


def ensure_pretrained(project: Project, run: Run, model: str) -> None:
    """Download one of the run's pretrained models, by building it, and mark it as present."""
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
    """Within the block, load the model at the project's revision, which its first use sets."""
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
    """Download all that the run would otherwise download while it trains."""
    if not run.source.path and not project.store(run.source.key).exists():
        ensure_download(project, run.source.dataset)
    for model in run.models:
        if not project.pretrained(model).exists():
            ensure_pretrained(project, run, model)


def ensure_cache(project: Project, source: Source) -> Path:
    """Build the dataset cache if it is missing or damaged, and return its folder."""
    folder = project.store(source.key)
    project = Project(project.root) if project.output_root else project
    checked = project.work / "checked" / source.key
    with project.lock(source.key):
        if not _is_intact(folder, checked):
            from replaybench.data.ingest import build_cache

            origin = Path(source.path) if source.path else ensure_download(project, source.dataset)
            if source.path and not origin.exists():
                fix = "Run 'dvc pull', or restore the data."
                raise UnavailableError(
                    source.dataset, f"neither {origin} nor its dataset cache is here. {fix}"
                )
            log.info("Building the dataset cache %s", source.key)
            build_cache(source, origin, folder, project.work)
        _update_class_names(folder / "store.json", list(source.class_names))
        write_bytes(checked, _stamp(folder))
    return folder


def _update_class_names(file: Path, names: list[str]) -> None:
    """Write new class names into a cache. They are no part of its fingerprint."""
    about = json.loads(file.read_bytes())
    if names != about["class_names"] and len(names) == len(about["class_names"]):
        write_json(file, about | {"class_names": names})


def _stamp(folder: Path) -> bytes:
    return stat_digest(walk(folder)).encode()


def _is_intact(folder: Path, checked: Path) -> bool:
    """Return whether a cache is complete. It is read through if its files have been touched."""
    if not (folder / "store.json").exists():
        return False
    if (checked.exists() and checked.read_bytes() == _stamp(folder)) or is_whole(folder):
        return True
    log.warning("The dataset cache %s is damaged, and is built again", folder)
    return False


def stream_for(run: Run, cache: DatasetCache) -> Stream:
    """Build the run's stream: the order in which it sees the cache's samples."""
    return build_stream(
        run.settings, cache.labels["train"], cache.labels["test"], cache.times, cache.held
    )


def ensure_stream(project: Project, run: Run) -> Path:
    """Save the run's stream if it is missing, and return its file."""
    file = project.stream(run.stream)
    if not file.exists():
        stream_for(run, DatasetCache(ensure_cache(project, run.source))).save(file, project.work)
    return file


def ensure_features(project: Project, run: Run) -> Path:
    """Encode the run's images if no features of the pinned encoder exist. Return their folder."""
    folder, model = project.features(str(run.features)), run.encoder_model
    with project.lock(folder.name):
        about = folder / "features.json"
        if about.exists():
            made_with = read_json(about, "features", 1, f"Delete {folder}.").get("revision")
            if not (model and made_with):
                return folder
            _pin(project, model, made_with)
            if made_with == project.pinned_revision(model):
                return folder
        _extract(project, run, folder)
    return folder


def load_encoder(project: Project, settings: Settings, weights: str | None) -> "Encoder":
    """Return the frozen encoder of these settings: from the file `weights`, or else as pinned."""
    from replaybench.models.encoders import Encoder
    from replaybench.runner.devices import choose_device

    is_downloaded = settings.encoder != "pixels" and not weights
    with pinned(project, settings.encoder if is_downloaded else None):
        return Encoder(
            settings.encoder,
            settings.encoder_size,
            weights,
            choose_device(project.machine),
            precision=settings.encoder_precision,
            normalize=settings.encoder_normalize,
            resize=settings.encoder_resize,
            crop=settings.encoder_crop,
        )


def _extract(project: Project, run: Run, folder: Path) -> None:
    from replaybench.models.extract import ImageSubset, extract
    from replaybench.runner.devices import keep_freed_memory

    keep_freed_memory()
    settings = run.settings
    encoder = load_encoder(project, settings, run.weights.path if run.weights else None)
    cache = DatasetCache(ensure_cache(project, run.source))
    images: Any = cache.images["train"]
    if settings.backbone == CACHED:
        images = ImageSubset(cache, settings.train_per_class, settings.test_per_class)
    extract(images, encoder, folder, project.work / "features" / folder.name)
