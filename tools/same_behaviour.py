"""Find which older code hashes behave as today's code does. It needs the Git history, and
`pip install pooch`, which the earliest commits import.

For each committed record that is marked as older code, a miniature with the same parts and options
is trained twice on this machine: by the record's own commit, and by the checkout. If all the
miniatures of a hash give the same weights and results, bit for bit, the hash is listed in
`same_behaviour.json`, and its records lose their mark.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from replaybench.config.machine import machine_folder
from replaybench.provenance.revision import SAME_BEHAVIOUR
from replaybench.util.files import digest, write_json

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from support import ROOT, noise, write_images

SMALL = {"dataset": "digits", "image_size": 16, "train_per_class": 12, "test_per_class": 10}
SMALL |= {"tasks": 3, "classes": 6, "seed": 0, "anytime_every": 2, "anytime_images": 20}
IF_SET = {"first_classes": 2, "pretrain_dataset": "digits", "encoder_size": 8, "label_rate": 0.5}
AT_MOST = {"buffer": 18, "budget_steps": 4, "batch_size": 12, "task_replay.samples": 6, "pool": 30}
AT_MOST |= {"epochs": 2, "first_task.epochs": 2, "mae.epochs": 1, "dietcl.threshold": 2}
AT_MOST |= {"stop_after_task": 3, "bcsr.rounds": 2, "gdumb.epochs": 2, "randumb.width": 5000}
SEARCHED = ("lr", "adapter_lr", "dietcl.alpha", "arc.beta", "arc.gamma", "head_lr")
BEYOND_THE_MINIATURES = {"herding": "bd10711", "replay_host": "bd10711"}
"""Parts whose results that commit is known to change, in cases that a miniature may not meet."""
COSTS = "tflops", "tflops_measured", "memory_mb"  # these may differ by 1%
TRAIN = """
import json, sys, replaybench
found = []
for settings in json.load(sys.stdin):
    try:
        found.append(replaybench.run(**settings))
    except ImportError:  # this says nothing of behaviour, so it must not cost a hash its entry
        raise
    except Exception as error:
        found.append({"code_hash": None, "error": repr(error)})
print(json.dumps(found))
"""


def miniature(settings):
    small = settings | {key: value for key, value in SMALL.items() if key in settings}
    small |= {key: value for key, value in IF_SET.items() if settings.get(key) not in (None, 1)}
    small |= {key: min(settings[key], most) for key, most in AT_MOST.items() if settings.get(key)}
    if "classes" not in settings:
        small["tasks"] = 5
    if "encoder" in settings:  # what an encoder gives is FEATURES_REVISION's matter
        small["encoder"] = "pixels"
    if settings["scenario"] == "domains":
        small["dataset"] = "styles"
    return small


def write_styles(folder):
    """A dataset with three domains."""
    for domain in range(3):
        images, labels = noise(90, side=16, seed=domain), [*range(6)] * 15
        write_images(folder / "styles" / f"style{domain}", images, labels, "abcdef")
    (folder / "local.yaml").write_text("reading: {styles: {classes: inner}}")


def trained(commit, miniatures):
    """By that commit's code, or by the checkout's."""
    with tempfile.TemporaryDirectory() as folder:
        if commit:
            files = subprocess.check_output(["git", "archive", commit, "src"], cwd=ROOT)
            subprocess.run(["tar", "x"], input=files, cwd=folder, check=True)
        if any(each["dataset"] == "styles" for each in miniatures):
            write_styles(Path(folder))
        Path(folder, "params.yaml").write_text("")
        source = {"PYTHONPATH": str((Path(folder) if commit else ROOT) / "src")}
        done = subprocess.run(
            [sys.executable, "-c", TRAIN],
            input=json.dumps(miniatures).encode(),
            cwd=folder,
            env=os.environ | source | {"REPLAYBENCH_DEVICE": "cpu"},
            capture_output=True,
        )
    if done.returncode:
        sys.exit(f"{commit or 'The checkout'} cannot run: {done.stderr.decode().splitlines()[-1]}")
    return json.loads(done.stdout.splitlines()[-1])


def trained_earlier(commit, miniatures):
    """An old commit gives the same on this machine every time, so its results are kept."""
    folder = machine_folder() / "miniatures" / torch.__version__ / commit
    files = [folder / f"{digest(each)}.json" for each in miniatures]
    new = {file: each for file, each in zip(files, miniatures, strict=True) if not file.exists()}
    for file, record in zip(new, trained(commit, [*new.values()]) if new else (), strict=True):
        write_json(file, record)
    return [json.loads(file.read_text()) for file in files]


def plugins_hash(record):
    return record.get("made_from", {}).get("parts", record["code_hash"])


def differences(old, new):
    left_out = ("code_hash", "made_from", "provenance", "checksum", "settings", "curve")
    left_out += ("peak_memory_mb",)
    keys = [key for key in old if key not in left_out and "second" not in key]
    found = [key for key in keys if old[key] != new.get(key) and key not in COSTS]
    costs = ((key, new.get(key, 0) / old[key]) for key in COSTS if old.get(key))
    found += [f"{key} ({ratio:.2f} times)" for key, ratio in costs if abs(ratio - 1) > 0.01]
    return found if found or old["curve"]["acc"] == new["curve"]["acc"] else ["curve"]


def is_known_to_differ(commit, settings):
    changes = [BEYOND_THE_MINIATURES.get(settings.get(kind)) for kind in ("method", "selector")]
    asked = (["git", "merge-base", "--is-ancestor", each, commit] for each in changes if each)
    return any(subprocess.run(command, cwd=ROOT).returncode for command in asked)


def main():
    cases = defaultdict(dict)  # by commit; one for each hash and path through the code
    for file in sorted(ROOT.glob("reports/cpu*/records/*.json")):
        record = json.loads(file.read_text())
        small = miniature(record["settings"])
        path = json.dumps({key: value for key, value in small.items() if key not in SEARCHED})
        cases[record["provenance"]["commit"]].setdefault((plugins_hash(record), path), small)

    def compare(commit):
        miniatures = list(cases[commit].values())
        old = trained_earlier(commit, miniatures)
        return zip(cases[commit], old, trained(None, miniatures), strict=True)

    same = {}
    refused = {
        code_hash
        for commit, own in cases.items()
        for (code_hash, _), settings in own.items()
        if is_known_to_differ(commit, settings)
    }
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for (code_hash, _), old, new in (each for own in pool.map(compare, cases) for each in own):
            faults = (
                differences(old, new) if plugins_hash(old) == code_hash else ["its code's hash"]
            )
            if faults:
                print(
                    code_hash,
                    old.get("settings", {}).get("method"),
                    "differs in",
                    ", ".join(faults),
                    old.get("error", ""),
                )
                refused.add(code_hash)
            elif code_hash != plugins_hash(new):
                same[code_hash] = plugins_hash(new)
    write_json(SAME_BEHAVIOUR, {old: same[old] for old in sorted(same.keys() - refused)})
    print(f"{len(same.keys() - refused)} hashes behave as today's code, and {len(refused)} do not.")


if __name__ == "__main__":
    main()
