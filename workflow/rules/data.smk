# update() stops Snakemake deleting an output that another process has just finished.


rule download:
    """Fetch a dataset's official files and check them."""
    output:
        update("data/downloads/{dataset}/{file}"),
    wildcard_constraints:
        dataset=r"(?!pretrained/)\w+",
    log:
        f"{LOGS}/download/{{dataset}}/{{file}}.log",
    localrule: True
    shell:
        "{JOB} download {CALL} {wildcards.dataset:q}/{wildcards.file:q} 2>&1 | tee {log:q}"


rule pretrained:
    """Fetch a model's weights into the user's cache, so that a cluster's nodes need no network."""
    output:
        update("data/downloads/pretrained/{model}.json"),
    log:
        f"{LOGS}/pretrained/{{model}}.log",
    localrule: True
    shell:
        "{JOB} pretrained {CALL} {wildcards.model:q} 2>&1 | tee {log:q}"


rule store:
    """Read a copy of a dataset into memory-mapped arrays."""
    input:
        lambda wildcards: needs.store(wildcards.store),
    output:
        update("data/stores/{store}/store.json"),
    log:
        f"{LOGS}/store/{{store}}.log",
    resources:
        mem_mb=lambda wildcards: asks.conversion_megabytes(call, wildcards.store),
        runtime=lambda wildcards: asks.conversion_minutes(call, wildcards.store),
    shell:
        "{JOB} store {CALL} {wildcards.store:q} 2>&1 | tee {log:q}"


rule sample:
    """For a smoke test: cut a few images out of a store."""
    input:
        lambda wildcards: needs.sample(wildcards.store),
    output:
        update(f"{SMOKE}/data/stores/{{store}}/store.json"),
    log:
        f"{LOGS}/sample/{{store}}.log",
    localrule: True
    shell:
        "{JOB} sample {CALL} {wildcards.store:q} 2>&1 | tee {log:q}"


rule stream:
    """Fix the order of samples for one dataset, scenario and seed."""
    input:
        lambda wildcards: needs.stream(wildcards.stream),
    output:
        update(f"{HOME}data/streams/{{stream}}.npz"),
    log:
        f"{LOGS}/stream/{{stream}}.log",
    localrule: True
    shell:
        "{JOB} stream {CALL} {wildcards.stream:q} 2>&1 | tee {log:q}"


rule features:
    """Encode a store's images with a frozen model, once for all runs."""
    input:
        lambda wildcards: needs.features(wildcards.features),
    output:
        update(f"{HOME}data/features/{{features}}/features.json"),
    log:
        f"{LOGS}/features/{{features}}.log",
    threads: 4
    resources:
        gpu=gpus,
        mem_mb=8000,
        runtime=lambda wildcards: min(60 if call.work.gpus else 600, call.project.machine.job_minutes),
    shell:
        "{JOB} features {CALL} {wildcards.features:q} 2>&1 | tee {log:q}"


rule data:
    """Target: all of the suite's stores, streams and features."""
    input:
        lambda wildcards: needs.data(),
    localrule: True
    shell:
        "{JOB} data {CALL}"
