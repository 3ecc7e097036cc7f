#!/usr/bin/env bash
# Install a built wheel into the environment $1, away from the checkout, and use it as a newcomer.
# With a second argument, install that instead: for example git+file:///path/to/the/checkout
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
venv=$1
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"${PYTHON:-python3}" -m venv "$venv"
bin=$(cd "$venv/bin" && pwd)
if [ $# -lt 2 ]; then
    "$bin/python" -m pip wheel --quiet --no-deps --wheel-dir "$scratch" "$checkout"
    set -- "$venv" "$scratch"/*.whl
fi
"$bin/python" -m pip install --quiet --constraint "$checkout/constraints.txt" "$2"

cd "$scratch"
"$bin/replaybench" init "mon projet é"
cd "mon projet é"
MLFLOW_DISABLE_TELEMETRY=true "$bin/snakemake" --cores all --quiet rules
grep -q "Margin replay beats ER-ACE" reports/first/index.html
"$bin/replaybench" plan cifar10 >plan.txt
grep -Eq '^cifar10 .* 3 +[0-9.]+ +[0-9.]+ *$' plan.txt
echo "The installed package made a report."
