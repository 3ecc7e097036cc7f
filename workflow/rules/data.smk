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
        "{JOB} download {BUILD} {wildcards.dataset:q}/{wildcards.file:q} 2>&1 | tee {log:q}"


rule pretrained:
    """Fetch a model's weights into the user's cache, so that a cluster's nodes need no network."""
    output:
        update("data/downloads/pretrained/{model}.json"),
    log:
        f"{LOGS}/pretrained/{{model}}.log",
    localrule: True
    shell:
        "{JOB} pretrained {BUILD} {wildcards.model:q} 2>&1 | tee {log:q}"


rule store:
    """Convert a copy of a dataset into a dataset cache of memory-mapped arrays."""
    input:
        downloads=lambda wildcards: rule_inputs.store(wildcards.store),
    output:
        update("data/stores/{store}/store.json"),
    log:
        f"{LOGS}/store/{{store}}.log",
    resources:
        mem_mb=lambda wildcards: job_resources.conversion_megabytes(build, wildcards.store),
        runtime=lambda wildcards: job_resources.conversion_minutes(build, wildcards.store),
    shell:
        "{JOB} store {BUILD} {wildcards.store:q} 2>&1 | tee {log:q}"


rule sample:
    """For a smoke test: cut a few images out of a dataset cache."""
    input:
        cache=lambda wildcards: rule_inputs.sample(wildcards.store),
    output:
        update(f"{SMOKE}/data/stores/{{store}}/store.json"),
    log:
        f"{LOGS}/sample/{{store}}.log",
    localrule: True
    shell:
        "{JOB} sample {BUILD} {wildcards.store:q} 2>&1 | tee {log:q}"


rule stream:
    """Fix the order of samples for one dataset, scenario and seed."""
    input:
        cache=lambda wildcards: rule_inputs.stream(wildcards.stream),
    output:
        update(f"{HOME}data/streams/{{stream}}.npz"),
    log:
        f"{LOGS}/stream/{{stream}}.log",
    localrule: True
    shell:
        "{JOB} stream {BUILD} {wildcards.stream:q} 2>&1 | tee {log:q}"


rule features:
    """Encode a dataset's images with a frozen model, once for all runs."""
    input:
        unpack(lambda wildcards: rule_inputs.features(wildcards.features)),
    output:
        update(f"{HOME}data/features/{{features}}/features.json"),
    log:
        f"{LOGS}/features/{{features}}.log",
    threads: 4
    resources:
        gpu=lambda wildcards: job_resources.gpus(build),
        mem_mb=8000,
        runtime=lambda wildcards: job_resources.encoding_minutes(build),
    shell:
        "{JOB} features {BUILD} {wildcards.features:q} 2>&1 | tee {log:q}"


rule data:
    """Target: all of the suite's dataset caches, streams and features."""
    input:
        data=lambda wildcards: rule_inputs.data(),
    localrule: True
    shell:
        "{JOB} data {BUILD}"
