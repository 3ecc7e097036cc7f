# With update(), Snakemake leaves a record in place while its job runs, and restores it if the job
# fails. A run that diverges has a divergence file in place of a record, so `touch` gives Snakemake
# an empty file, which the build removes. Workers write each run's log themselves.

RUN = "{dataset}-{method}-b{buffer}{augmentation}-s{seed}-{id}"


def run_name(wildcards):
    """Return the name of the run that the rule `train` has matched."""
    return build.run_of(RUN.format(**wildcards)).name


def of_run(function):
    """Turn a function of a run's name into one of wildcards."""
    wrapper = lambda wildcards, output=None: function(run_name(wildcards))
    wrapper.__signature__ = inspect.signature(wrapper)  # or Snakemake works it out for every job
    return wrapper


def train_command(wildcards, input, output):
    """Return the command that trains a run, or one that does nothing if its pack has trained it.

    Because it takes `input`, Snakemake calls it once the pack has ended.
    """
    name = run_name(wildcards)
    if rule_inputs.is_made_by_pack(name, output.record):
        return "true"
    return f"{JOB} train {BUILD} {name}"


rule train:
    """Train one run: a method, buffer, augmentation and seed. Its pack may have done so."""
    input:
        unpack(of_run(rule_inputs.train)),
    output:
        record=update(f"{RESULTS}/records/{RUN}.json"),
    wildcard_constraints:
        dataset=r"\w+",
        method=r"[\w-]+?",
        buffer=r"\d+",
        augmentation="(-aug)?",
        seed=r"\d+",
        id="[0-9a-f-]{21}",
    threads: build.project.machine.threads
    resources:
        gpu=of_run(lambda name: job_resources.gpus(build) if name in build.job_plan.jobs else 0),
        mem_mb=of_run(lambda name: job_resources.megabytes(build, name)),
        runtime=of_run(lambda name: job_resources.minutes(build, name)),
    params:
        train=train_command,
    shell:
        "{params.train} && touch {output.record:q}"


rule train_pack:
    """Train short runs, runs that others wait for, or runs that share a GPU."""
    input:
        unpack(lambda wildcards: rule_inputs.pack(wildcards.pack)),
    output:
        touch(f"{BUILD}/packs/{{pack}}"),
    threads: lambda wildcards: job_resources.threads(build)
    resources:
        gpu=lambda wildcards: job_resources.gpus(build),
        mem_mb=lambda wildcards: job_resources.megabytes(build, wildcards.pack),
        runtime=lambda wildcards: job_resources.minutes(build, wildcards.pack),
    shell:
        "exec {JOB} train {BUILD} {wildcards.pack:q}"


rule weights:
    """Target: a run's weights. If they are missing, it is trained again."""
    input:
        record=lambda wildcards: rule_inputs.weights(wildcards.run),
    output:
        update(f"{HOME}results/runs/{{run}}/weights.safetensors"),
    localrule: True
    shell:
        "{JOB} weights {BUILD} {wildcards.run:q}"


rule fetch:
    """With `minutes`, on a cluster: download all that can be had, before any node needs it."""
    output:
        touch(f"{BUILD}/fetched"),
    localrule: True
    shell:
        "{JOB} fetch {BUILD}"


rule train_until_deadline:
    """With `minutes`: take the cheapest verdicts from a shared queue, on one core or GPU."""
    input:
        downloads=lambda wildcards: rule_inputs.downloads(),
    output:
        touch(f"{BUILD}/time_limited/{{number}}"),
    threads: lambda wildcards: job_resources.threads(build)
    resources:
        gpu=lambda wildcards: job_resources.gpus(build),
        mem_mb=lambda wildcards: job_resources.megabytes(build, "queue"),
        runtime=lambda wildcards: job_resources.minutes(build, "queue"),
    shell:
        "exec {JOB} train {BUILD} queue"


rule tune:
    """Pick each cell's best settings on the validation split."""
    input:
        trials=lambda wildcards: rule_inputs.tune(wildcards.search),
    output:
        update(f"{RESULTS}/tuning/{{search}}.json"),
    log:
        f"{LOGS}/tune/{{search}}.log",
    localrule: True
    shell:
        "{JOB} tune {BUILD} {wildcards.search:q} 2>&1 | tee {log:q}"


rule runs:
    """Target: every run of the suite."""
    input:
        runs=lambda wildcards: rule_inputs.runs(),
    localrule: True
    shell:
        "{JOB} runs {BUILD}"
