# snakemake --workflow-profile profiles/slurm --config gpus=8
# `gpus` is how many GPU jobs to run at once; with gpus=0, training asks for no GPU.
executor: slurm
jobs: 100
latency-wait: 60
# A job that is preempted or runs out of time saves its runs, and its next try resumes them.
retries: 2

default-resources:
  mem_mb: 4000
  runtime: 60
  # slurm_account: my-account
  # slurm_partition: my-partition

# Training and the conversion of a dataset work out their own requests for GPU, memory and time, in
# workflow/rules/. To overrule them, add for example:
# set-resources:
#   train_pack: {slurm_partition: gpu, runtime: 240}

# This file replaces profiles/default, so it repeats these.
scheduler: greedy
keep-going: true
rerun-triggers: [mtime]
rerun-incomplete: true
nolock: true
drop-metadata: true
