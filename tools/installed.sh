#!/usr/bin/env bash
# Install a built wheel into the environment $1, away from the checkout, and use it as a newcomer.
# With a second argument, install that instead: for example git+file:///path/to/the/checkout
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
venv=$1
unset PYTHONDONTWRITEBYTECODE  # as in the Makefile
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m venv "$venv"
bin=$(cd "$venv/bin" && pwd)
if [ $# -lt 2 ]; then
    "$bin/python" -m pip wheel --quiet --no-deps --wheel-dir "$scratch" "$checkout"
    set -- "$venv" "$scratch"/*.whl
fi
"$bin/python" -m pip install --quiet --no-compile --constraint "$checkout/constraints.txt" "$2"

cd "$scratch"
"$bin/replaybench" init "mon projet é"
cd "mon projet é"
"$bin/python" - <<'PYTHON'
from pathlib import Path
from PIL import Image
for number in range(40):
    (folder := Path("photos", "abcd"[number % 4])).mkdir(parents=True, exist_ok=True)
    Image.effect_noise((40, 30), 10 + number).save(folder / f"{number}.jpg")
PYTHON
# The tutorial's own commands, after its `init` and `cd`.
sed -n '/^```sh/,/^```$/p' "$checkout/docs/own-method.md" | grep -E '^(replaybench|sed)' | grep -v ' init ' >commands
MLFLOW_DISABLE_TELEMETRY=true PATH="$bin:$PATH" bash -e commands >output.txt
grep -q "My photos" reports/first/tables/digits-results.tex
grep -q "Margin replay beats ER-ACE" reports/first/index.html
grep -Eq '^cifar10 +35 +32 +0 +3 ' output.txt  # runs, done, stale and to do

cd "$scratch"
"$bin/replaybench" init examples
"$bin/python" "$checkout/tools/examples.py" examples
(cd examples && REPLAYBENCH_MLFLOW=false "$bin/replaybench" build >output.txt)
grep -q "Sure but wrong" examples/reports/all/tables/one-results.tex
echo "The installed package made the tutorial's report, and ran each example of the manual."
