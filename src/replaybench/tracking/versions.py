"""Tell DVC what a suite reads, and which of the project's data and weights are the suite's.

DVC hashes only what dvc.yaml names. So the stage `watch` names each of the suite's own files and
datasets there, through a link under .work/watched: a link has the same name on every machine, and
can stand for something that is absent.
"""

import io
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from ruamel.yaml import YAML

from replaybench.errors import ReplaybenchError
from replaybench.plan.freeze import observed_files
from replaybench.plan.grid import Plan
from replaybench.plan.raw import raw_data
from replaybench.plan.records import Records
from replaybench.report import manifest
from replaybench.spec import parts
from replaybench.spec.imports import PACKAGE
from replaybench.spec.own.copying import code_files
from replaybench.spec.own.files import content_hash
from replaybench.spec.project import SHIPPED, Project
from replaybench.util.files import digest, locate, write_bytes, write_json

WATCHED = ".work/watched"
MARK = "# Written by replaybench: DVC versions only what is listed here.\n"
WEIGHTS_FILES = "backbone_weights", "encoder_weights"
PROJECT_FILES = """params.yaml Snakefile profiles workflow .gitignore dvc.yaml dvc.lock .dvc
    .dvcignore data/.dvcignore results/.dvcignore reports/_mlflow.json"""


def watch(records: Records) -> None:
    _link(records.project, _inputs(records))
    _keep_out_of_git(records.project, records.plan)


def write_plan(records: Records) -> None:
    """Each later stage depends on one of these files."""
    project, plan = records.project, records.plan
    measured = [
        (part.about.label, parts.own_code_of((part,))) for part in parts.every("metric").values()
    ]
    quoted = [content_hash(file) for file in _quoted(records)]
    names = {
        "data": {"watched": sorted(_inputs(records, observed=False)), "data": _data_of(plan)},
        "runs": {
            study.name: [
                [each.trials, each.finals] for cell in study.cells for each in cell.candidates
            ]
            for study in plan.studies
        }
        | {"(observed)": {entry: parts.user_files().state(entry) for entry in records.observed()}},
        "report": {
            "digest": digest([manifest.design_digest(project), _labels(plan), measured, quoted])
        },
    }
    for name, content in names.items():
        write_json(project.report(plan.name) / "plan" / f"{name}.json", content)


FIRST_STAGES = {"watch": watch, "plan": write_plan}


def hand_over(stage: str, records: Records) -> None:
    """After DVC's stage `data` or `train`: hide from DVC all that the suite does not use now.

    It neither pushes what it cannot see, nor deletes it in a checkout.
    """
    project, plan = records.project, records.plan
    if "DVC_STAGE" not in os.environ:
        return
    if stage == "data":
        _show_only(project.root / "data", ("stores", "streams", "features"), _data_of(plan))
        return _lock_what_is_watched(project)
    names = {run.name_under(each) for run in plan.runs.values() for each in run.known_hashes}
    found = [path for path in map(records.find, plan.runs) if path]
    folders = [f"runs/{name}" for name in sorted(names | {path.stem for path in found})]
    _show_only(project.runs.parent, ["runs"], folders)
    (project.report(plan.name) / "records").mkdir(exist_ok=True)
    _list_for_git(records)
    if records.observed():
        _link(project, _inputs(records))
        _lock_what_is_watched(project)


def _data_of(plan: Plan) -> list[str]:
    names = set()
    for run in plan.runs.values():
        names |= {f"stores/{run.source.key}", f"streams/{run.stream}.npz"}
        names |= {f"features/{run.features}"} if run.features else set()
    return sorted(names)


def _labels(plan: Plan) -> list[tuple[str, str | None]]:
    return [(cell.label, cell.colour) for study in plan.studies for cell in study.cells]


def _show_only(top: Path, folders: Iterable[str], names: Iterable[str]) -> None:
    lines = []
    for folder in folders:
        (top / folder).mkdir(parents=True, exist_ok=True)
        lines.append(f"/{folder}/*\n")
    lines += [f"!/{name}\n" for name in names if (top / name).exists()]
    file = top / ".dvcignore"
    users = file.read_text("utf-8").partition(MARK)[0] if file.exists() else ""
    write_bytes(file, "".join([re.sub(r"(?<=.)\Z", "\n", users), MARK, *lines]).encode())


def _own_code(records: Records) -> list[Path]:
    """With what its runs have read. A file that they missed is watched through its folder."""
    root, found = records.project.root, set(code_files(parts.user_files()))
    for path in observed_files(records):
        place = next(each for each in (path, *path.parents) if each.exists())
        found |= set() if root.is_relative_to(place) else {place}
    return sorted(found)


def _quoted(records: Records) -> list[Path]:
    names = (study.study.quoted for study in records.plan.studies)
    return sorted({locate(name, records.project.root) for name in names if name})


def _inputs(records: Records, observed: bool = True) -> dict[str, Path]:
    """By the names of their links."""
    project, plan = records.project, records.plan
    own = _own_code(records) if observed else code_files(parts.user_files())
    own += _quoted(records)
    found = {"replaybench": PACKAGE, "local.yaml": project.root / "local.yaml"}
    found |= {"replaybench-workflow": SHIPPED / "workflow", "workflow": project.root / "workflow"}
    for path in sorted({*own, *raw_data(plan.runs.values(), project.root)}):
        inside = path.is_relative_to(project.root)
        name = path.relative_to(project.root).as_posix() if inside else f"elsewhere/{path.name}"
        if not any(map(path.is_relative_to, found.values())):
            name = name.replace("${", "$_{")  # or DVC would fill it in
            found[name if name not in found else f"{name}-{len(found)}"] = path
    return found


def _link(project: Project, inputs: dict[str, Path]) -> None:
    """DVC has read the earlier list, and needs its entries to exist until this call ends."""
    yaml, file = YAML(), project.root / "dvc.yaml"
    yaml.indent(sequence=4, offset=2)
    pipeline = yaml.load(file) if file.exists() else {}
    if not (stage := pipeline.get("stages", {}).get("plan")):
        raise ReplaybenchError("dvc.yaml has no stage 'plan'. Copy the one that 'init' writes.")
    earlier = [dep for dep in stage.get("deps", ()) if dep.startswith(WATCHED)]
    targets = {f"{WATCHED}/{name}": path for name, path in inputs.items()}
    shutil.rmtree(project.root / WATCHED, ignore_errors=True)  # which follows no link
    (project.root / "local.yaml").touch()
    (nothing := project.work / "nothing").mkdir(exist_ok=True, parents=True)
    for name, path in (*targets.items(), *((name, nothing) for name in earlier)):
        link, above = project.root / name, (project.root / step for step in Path(name).parents[:-2])
        if not link.exists() and not any(map(Path.is_symlink, above)):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path if path.exists() else nothing)
    if earlier != list(targets):
        stage["deps"] = [*(dep for dep in stage.get("deps", ()) if dep not in earlier), *targets]
        yaml.dump(pipeline, text := io.BytesIO())
        write_bytes(file, text.getvalue())


def _lock_what_is_watched(project: Project) -> None:
    """DVC read dvc.yaml before `watch` added to it, so dvc.lock lacks the new entries."""
    from dvc.repo import Repo

    if (project.root / WATCHED).exists():
        with Repo(str(project.root)) as repo, repo.lock:
            for stage in repo.index.stages:
                if stage.addressing == "plan" and stage.changed_deps():
                    stage.save_deps()
                    stage.dump(update_pipeline=False)


def _keep_out_of_git(project: Project, plan: Plan) -> None:
    """As `dvc add` does, so that not even `git add --all` takes raw data."""
    inside = (
        p
        for p in sorted(raw_data(plan.runs.values(), project.root))
        if p.is_relative_to(project.root)
    )
    names = (path.relative_to(project.root).as_posix() for path in inside)
    add_rules(
        project.root / ".gitignore", ["/" + re.sub(r"([*?\[\\ ])", r"\\\1", name) for name in names]
    )


def add_rules(file: Path, rules: Iterable[str]) -> None:
    """To a .gitignore or the like, if it lacks them."""
    known = file.read_bytes() if file.exists() else b""
    if new := [rule for rule in map(os.fsencode, rules) if rule not in known.splitlines()]:
        write_bytes(file, b"\n".join([*filter(None, [known.rstrip(b"\n")]), *new, b""]))


def _list_for_git(records: Records) -> None:
    """For `git add --pathspec-from-file`: all that a colleague needs, and nothing else."""
    project, plan = records.project, records.plan
    report = project.report(plan.name)
    paths = [project.root / name for name in PROJECT_FILES.split()]
    for label in sorted({run.source.label for run in plan.runs.values()}):
        paths += sorted(project.root.glob(f"reports/_datasets/{label}-*.json"))
    given = {getattr(run.settings, key) for run in plan.runs.values() for key in WEIGHTS_FILES}
    paths += sorted(project.dataset_memo(f"weights-{digest(name)}") for name in given if name)
    for kind in "input", "download":
        paths += sorted(project.root.glob(f"reports/_datasets/{kind}-*.json"))
    paths += sorted({project.pin(model) for run in plan.runs.values() for model in run.models})
    used = {records.find(name) or records.divergence(name) for name in plan.runs}
    used |= {records.tuning_file(study) for study in plan.studies if study.study.search}
    kept = (f for kind in ("records", "diverged", "tuning") for f in report.glob(f"{kind}/*.json"))
    lines = [
        f":({magic}){path.relative_to(project.root)}\n"
        for magic, own in [
            (
                "literal",
                [*paths, *filter(Path.is_file, _own_code(records)), *_quoted(records), report],
            ),
            ("literal,exclude", sorted(set(kept) - used)),
        ]
        for path in own
        if path.exists() and path.is_relative_to(project.root)
    ]
    write_bytes(project.work / "to-commit", os.fsencode("".join(lines)))
