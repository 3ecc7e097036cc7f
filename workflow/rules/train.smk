# Workers write each run's log themselves, and `exec` lets a SIGTERM reach them.

if agenda.gpus:
    workflow.register_resource("gpu", agenda.gpus)


rule train:
    """Train one run: a method, buffer, augmentation and seed."""
    input:
        lambda wildcards: agenda.train_inputs(wildcards.job),
    output:
        update(f"reports/{SUITE}/records/{{job}}.json"),
    threads: agenda.project.machine.threads
    resources:
        gpu=int(agenda.gpus > 0),
        mem_mb=lambda wildcards: agenda.megabytes(wildcards.job),
        runtime=lambda wildcards: agenda.minutes(wildcards.job),
    shell:
        "exec {JOB} train {CALL} {wildcards.job:q}"


rule train_pack:
    """Train short runs, or runs that others start from. A ticket as output protects records."""
    input:
        lambda wildcards: agenda.train_inputs(wildcards.job),
    output:
        touch(f"{CALL}/{{job,pack[0-9]+}}"),
    threads: agenda.project.machine.threads
    resources:
        gpu=int(agenda.gpus > 0),
        mem_mb=lambda wildcards: agenda.megabytes(wildcards.job),
        runtime=lambda wildcards: agenda.minutes(wildcards.job),
    shell:
        "exec {JOB} train {CALL} {wildcards.job:q}"


rule tune:
    """Pick each cell's best settings on the validation split."""
    input:
        lambda wildcards: agenda.tune_inputs(wildcards.search),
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
        agenda.runs(),
    localrule: True
    shell:
        "mkdir -p results/runs"
