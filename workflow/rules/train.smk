# A job's output is an empty ticket. Snakemake deletes a failed job's outputs, and must never
# delete a record. Workers write each run's log themselves, and `exec` lets a SIGTERM reach them.

if GPUS:
    workflow.register_resource("gpu", call.work.gpus)


rule train:
    """Train one run: a method, buffer, augmentation and seed."""
    input:
        lambda wildcards: needs.train(wildcards.job),
    output:
        touch(f"{CALL}/runs/{{job}}"),
    threads: call.project.machine.threads
    resources:
        gpu=GPUS,
        mem_mb=lambda wildcards: needs.megabytes(wildcards.job),
        runtime=lambda wildcards: needs.minutes(wildcards.job),
    shell:
        "exec {JOB} train {CALL} {wildcards.job:q}"


rule train_pack:
    """Train short runs, runs that others start from, or runs that share a GPU."""
    input:
        lambda wildcards: needs.train(wildcards.job),
    output:
        touch(f"{CALL}/packs/{{job}}"),
    threads: needs.threads
    resources:
        gpu=GPUS,
        mem_mb=lambda wildcards: needs.megabytes(wildcards.job),
        runtime=lambda wildcards: needs.minutes(wildcards.job),
    shell:
        "exec {JOB} train {CALL} {wildcards.job:q}"


rule train_until_deadline:
    """With `minutes`: take the cheapest verdicts from a shared queue, on one core or GPU."""
    output:
        touch(f"{CALL}/time_box/{{number}}"),
    threads: needs.threads
    resources:
        gpu=GPUS,
        mem_mb=needs.megabytes("queue"),
        runtime=needs.minutes(),
    shell:
        "exec {JOB} train_until_deadline {CALL}"


rule tune:
    """Pick each cell's best settings on the validation split."""
    input:
        lambda wildcards: needs.tune(wildcards.search),
    output:
        update(f"reports/{SUITE}/tuning/{{search}}.json"),
    log:
        "logs/tune/{search}.log",
    localrule: True
    shell:
        "{JOB} tune {CALL} {wildcards.search:q} 2>&1 | tee {log:q}"


rule runs:
    """Target: every run of the suite."""
    input:
        needs.runs(),
    localrule: True
    shell:
        "mkdir -p results/runs"
