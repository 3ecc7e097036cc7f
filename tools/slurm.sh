#!/usr/bin/env bash
# Run a small suite through a private one-node Slurm, cancel a job midway, and check that it
# resumes and ends as an undisturbed run does. The node has a pretend GPU, to try the request.
#
# Needs root, the project's environment on PATH, and a host name that resolves to loopback:
#   apt-get install --no-install-recommends slurmctld slurmd slurm-client munge
set -euo pipefail

project=$(cd "$(dirname "$0")/.." && pwd)
host=$(hostname -s)
if ! getent ahostsv4 "$host" | head -1 | grep -q '^127\.'; then
    echo "$host does not resolve to loopback, so Slurm would listen on the network." >&2
    echo "Run this as: unshare --uts sh -c 'hostname localhost && $0'" >&2
    exit 2
fi

top=$(mktemp -d)
chmod 755 "$top"
started=()
trap 'scancel --me 2>/dev/null || true; kill "${started[@]}" 2>/dev/null || true; wait; rm -rf "$top"' EXIT
export SLURM_CONF=$top/slurm.conf

fail() {
    find "$top" -name '*.log' -exec tail -n 25 {} + >&2
    echo "Failed: $*" >&2
    exit 1
}

await() {
    for _ in $(seq 600); do
        "$@" >/dev/null 2>&1 && return
        kill -0 "${started[-1]}" 2>/dev/null || break
        sleep 0.5
    done
    fail "$@"
}

cat >"$SLURM_CONF" <<CONF
ClusterName=replaybench
SlurmctldHost=$host(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket=$top/munge.socket
StateSaveLocation=$top/state
SlurmdSpoolDir=$top/spool
SlurmctldPidFile=$top/slurmctld.pid
SlurmdPidFile=$top/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
MinJobAge=3600
GresTypes=gpu
NodeName=$host NodeAddr=127.0.0.1 CPUs=4 RealMemory=40000 Gres=gpu:1
PartitionName=main Nodes=$host Default=YES State=UP
CONF
echo "Name=gpu File=/dev/zero" >"$top/gres.conf"
mkdir "$top/state" "$top/spool" "$top/bin"
# The executor drops SLURM_CONF before it calls srun.
printf '#!/bin/sh\nSLURM_CONF=%s exec %s "$@"\n' "$SLURM_CONF" "$(command -v srun)" >"$top/bin/srun"
chmod +x "$top/bin/srun"
export PATH=$top/bin:$PATH
mungekey --create --keyfile "$top/munge.key"
munged --foreground --force --key-file "$top/munge.key" --socket "$top/munge.socket" \
    --pid-file "$top/munge.pid" --seed-file "$top/munge.seed" >"$top/munge.log" 2>&1 &
started+=($!)
await test -S "$top/munge.socket"
for daemon in slurmctld slurmd; do
    $daemon -D >"$top/$daemon.log" 2>&1 &
    started+=($!)
done
await sh -c 'sinfo --noheader --format %T | grep -q idle'

mkdir "$top/project"
cd "$top/project"
cp -r "$project"/{Snakefile,workflow,profiles} .
cat >params.yaml <<'YAML'
suite: small
suites: {small: [small]}
studies:
  small:
    settings: {dataset: digits, image_size: 16, backbone: tiny_resnet18, epochs: 4, anytime: none}
    grid: {method: [er_ace, er]}
    figures: []
YAML
printf 'checkpoint_seconds: 2\nmlflow: false\n' >local.yaml
snakemake --workflow-profile profiles/slurm --config gpus=1 --slurm-no-account --retries 1 \
    --slurm-status-command squeue --slurm-init-seconds-before-status-checks 3 \
    >"$top/snakemake.log" 2>&1 &
workflow=$!
started+=($workflow)

await sh -c 'ls .work/checkpoints/*.safetensors'
job=$(squeue --noheader --states running --format %i)
echo "Cancelling job $job, which asked for:"
scontrol show job "$job" | grep -oE 'TimeLimit=\S+|MinMemoryNode=\S+|TresPerJob=\S+gpu\S+'
scancel "$job"
wait "$workflow" || fail snakemake

grep -h 'saved at step' logs/digits-*.log
grep -h 'resumed at step' logs/digits-*.log
python - <<'PYTHON'
import replaybench

row = replaybench.load_results("small").set_index("method").loc["er_ace"]
settings = {key: row[key] for key in ("dataset", "image_size", "backbone", "epochs", "anytime")}
alone = replaybench.run("alone", method="er_ace", **settings)
assert (alone["run_id"], alone["weights_sha256"]) == (row.run_id, row.weights_sha256)
print("The cancelled run ended with the weights of an undisturbed one.")
PYTHON
