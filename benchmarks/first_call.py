"""How long a fresh clone takes to build its first report, and to find that nothing is left."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            ["git", "clone", "--quiet", ROOT, clone := Path(folder, "clone")], check=True
        )
        variables = {"PYTHONPATH": str(clone / "src"), "XDG_CACHE_HOME": str(Path(folder, "cache"))}
        for title, command in [
            ("make", "replaybench build"),
            ("make, again", "replaybench build"),
            ("snakemake, again", "snakemake --cores all"),
        ]:
            start, words = time.perf_counter(), [sys.executable, "-m", *command.split()]
            env = os.environ | variables
            subprocess.run(words, cwd=clone, env=env, check=True, capture_output=True)
            print(f"{title}: {time.perf_counter() - start:.1f} s")


if __name__ == "__main__":
    main()
