# With update(), Snakemake leaves a record in place while its job runs, and restores it if the job
# fails. A run that diverges has a note in place of a record, so `touch` gives Snakemake an empty
# file, which the call removes. Workers write each run's log themselves.

RUN = "{dataset}-{method}-b{buffer}{augmentation}-s{seed}-{id}"


def of_run(function):
    """Snakemake asks for a function's signature at each of its many calls."""
    ask = lambda wildcards, output=None: function(call.run_of(RUN.format(**wildcards)).name)
    ask.__signature__ = inspect.signature(ask)
    return ask


rule train:
    """Train one run: a method, buffer, augmentation and seed. Its pack may have done so."""
    input:
        of_run(needs.train),
    output:
        update(f"{RESULTS}/records/{RUN}.json"),
    wildcard_constraints:
        dataset=r"\w+",
        method=r"[\w-]+?",
        buffer=r"\d+",
        augmentation="(-aug)?",
        seed=r"\d+",
        id="[0-9a-f-]{21}",
    threads: call.project.machine.threads
    resources:
        gpu=of_run(lambda name: gpus(name) * (name in call.work.jobs)),
        mem_mb=of_run(lambda name: asks.megabytes(call, name)),
        runtime=of_run(lambda name: asks.minutes(call, name)),
    params:
        run=of_run(lambda name: name),
        alone=of_run(lambda name: name in call.work.jobs),
    shell:
        "[ {params.alone} = False -a -s {output:q} ] || {JOB} train {CALL} {params.run:q} && touch {output:q}"


rule train_pack:
    """Train short runs, runs that others wait for, or runs that share a GPU."""
    input:
        lambda wildcards: needs.pack(wildcards.pack),
    output:
        touch(f"{CALL}/packs/{{pack}}"),
    threads: lambda wildcards: asks.threads(call)
    resources:
        gpu=gpus,
        mem_mb=lambda wildcards: asks.megabytes(call, wildcards.pack),
        runtime=lambda wildcards: asks.minutes(call, wildcards.pack),
    shell:
        "exec {JOB} train {CALL} {wildcards.pack:q}"


rule weights:
    """A run's weights. If they are asked for and missing, it is trained again."""
    input:
        lambda wildcards: needs.weights(wildcards.run),
    output:
        update(f"{HOME}results/runs/{{run}}/weights.safetensors"),
    localrule: True
    params:
        cause="The run was trained again and ended with other weights than its record names. They"
        " are in another folder of results/runs; 'dvc pull' fetches the original ones.",
    shell:
        "[ -s {output:q} ] || {{ echo {params.cause:q} >&2; exit 1; }}"


rule fetch:
    """With `minutes`, on a cluster: download all that can be had, before any node needs it."""
    output:
        touch(f"{CALL}/fetched"),
    localrule: True
    shell:
        "{JOB} fetch {CALL}"


rule train_until_deadline:
    """With `minutes`: take the cheapest verdicts from a shared queue, on one core or GPU."""
    input:
        lambda wildcards: needs.fetched(),
    output:
        touch(f"{CALL}/time_box/{{number}}"),
    threads: lambda wildcards: asks.threads(call)
    resources:
        gpu=gpus,
        mem_mb=lambda wildcards: asks.megabytes(call, "queue"),
        runtime=lambda wildcards: asks.minutes(call, "queue"),
    shell:
        "exec {JOB} train {CALL} queue"


rule tune:
    """Pick each cell's best settings on the validation split."""
    input:
        lambda wildcards: needs.tune(wildcards.search),
    output:
        update(f"{RESULTS}/tuning/{{search}}.json"),
    log:
        f"{LOGS}/tune/{{search}}.log",
    localrule: True
    shell:
        "{JOB} tune {CALL} {wildcards.search:q} 2>&1 | tee {log:q}"


rule runs:
    """Target: every run of the suite."""
    input:
        lambda wildcards: needs.runs(),
    localrule: True
    shell:
        "{JOB} runs {CALL}"
