"""Run Snakemake for `replaybench build`, with a progress bar in place of its output."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from replaybench.cli.progress import follow
from replaybench.config.machine import core_count
from replaybench.errors import ReplaybenchError
from replaybench.plan.records import Records
from replaybench.plan.smoke import LIMITS
from replaybench.util.console import SAVING_SECONDS
from replaybench.util.files import cache_folder
from replaybench.util.processes import terminate_tree
from replaybench.workflow.build import SUMMARY_FILE_VARIABLE, BuildConfig

LOG = "logs/snakemake.log"
LAST_LINES = 15  # of the log, to show if no job reported the failure


def run_snakemake(records: Records, cores: str, config: BuildConfig) -> ReplaybenchError | None:
    """Run the workflow, and return its failure, if any, for the caller to raise."""
    import joblib

    root = records.project.root
    if not any(root.glob("[Ss]nakefile")) and not any(root.glob("workflow/[Ss]nakefile")):
        raise ReplaybenchError(
            f"{root} has no Snakefile. Run 'replaybench init' on a new folder, and copy its "
            "Snakefile and profiles/ here."
        )
    if cores == "all" and joblib.cpu_count() < core_count():
        cores = str(joblib.cpu_count())  # a container's quota, which Snakemake does not see
    command = [sys.executable, "-m", "snakemake", "--cores", cores, "--config"]
    command += [f"{key}={value}" for key, value in config.model_dump(exclude_defaults=True).items()]
    (root / LOG).parent.mkdir(exist_ok=True)
    with (root / LOG).open("wb") as log, tempfile.TemporaryDirectory() as scratch:
        summary = Path(scratch, "summary")  # the workflow writes its closing lines here
        variables = _with_writable_cache() | {"REPLAYBENCH_MLFLOW": "false"}
        variables[SUMMARY_FILE_VARIABLE] = str(summary)
        workflow = subprocess.Popen(
            command, cwd=root, env=variables, stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
        _wait(workflow, records)
        lines = summary.read_text("utf-8").splitlines() if summary.exists() else []
    if workflow.returncode == 0:
        for line in lines:
            print(line)
        return None
    if not lines:
        _require_disk_space(root)
        lines = _end_of_log(root / LOG, workflow.returncode)
    advice = f"the build failed. Finished runs are kept, and the full log is {LOG}."
    if config.smoke:
        advice = (
            "the smoke test failed. Its runs have a few images, batches "
            f"of {LIMITS['batch_size']} and a small buffer. Snakemake's log is {LOG}."
        )
    return ReplaybenchError("\n  ".join([advice, *lines]))


def _wait(workflow: subprocess.Popen[bytes], records: Records) -> None:
    """Show progress until the workflow ends. On Ctrl-C or SIGTERM, stop it and its jobs."""
    earlier_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        follow(workflow, records)
    except KeyboardInterrupt:
        print("Stopping. The same command goes on from here.", file=sys.stderr)
        terminate_tree(workflow, SAVING_SECONDS)
        raise
    finally:
        signal.signal(signal.SIGTERM, earlier_handler)


def _require_disk_space(root: Path) -> None:
    """Raise OSError if the disk is full, since the log cannot say so then."""
    with tempfile.TemporaryFile(dir=root / "logs") as file:
        file.write(bytes(1 << 20))
        file.flush()


def _end_of_log(log: Path, status: int) -> list[str]:
    if status < 0:
        return [f"Snakemake was ended by a signal: {signal.strsignal(-status)}."]
    lines = log.read_text("utf-8", errors="replace").splitlines()
    return [line for line in lines if line.strip()][-LAST_LINES:]


def _with_writable_cache() -> dict[str, str]:
    """Return the environment with a cache that Snakemake can write. Cached models stay in use."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    models = {"HF_HOME": usual / "huggingface", "TORCH_HOME": usual / "torch"}
    existing = {name: str(folder) for name, folder in models.items() if os.path.isdir(folder)}
    return {**existing, **os.environ, "XDG_CACHE_HOME": str(cache_folder().parent)}
