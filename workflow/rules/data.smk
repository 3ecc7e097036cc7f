# update() stops Snakemake deleting an output that another process has just finished.


rule download:
    """Fetch a dataset's official files and check them."""
    output:
        update("data/downloads/{dataset}/{file}"),
    log:
        "logs/download/{dataset}-{file}.log",
    localrule: True
    shell:
        "{JOB} download {CALL} {wildcards.dataset:q} 2>&1 | tee {log:q}"


rule store:
    """Read a copy of a dataset into memory-mapped arrays."""
    input:
        lambda wildcards: needs.store(wildcards.store),
    output:
        update("data/stores/{store}/store.json"),
    log:
        "logs/store/{store}.log",
    shell:
        "{JOB} store {CALL} {wildcards.store:q} 2>&1 | tee {log:q}"


rule stream:
    """Fix the order of samples for one dataset, scenario and seed."""
    input:
        lambda wildcards: needs.stream(wildcards.stream),
    output:
        update("data/streams/{stream}.npz"),
    log:
        "logs/stream/{stream}.log",
    localrule: True
    shell:
        "{JOB} stream {CALL} {wildcards.stream:q} 2>&1 | tee {log:q}"


rule features:
    """Encode a store's images with a frozen model, once for all runs."""
    input:
        lambda wildcards: needs.features(wildcards.features),
    output:
        update("data/features/{features}/features.json"),
    log:
        "logs/features/{features}.log",
    threads: 4
    resources:
        gpu=GPUS,
        mem_mb=8000,
        runtime=min(60 if GPUS else 600, call.project.machine.job_minutes),
    shell:
        "{JOB} features {CALL} {wildcards.features:q} 2>&1 | tee {log:q}"


rule data:
    """Target: the stores, streams and features that unfinished runs need."""
    input:
        needs.data(),
    localrule: True
    shell:
        "mkdir -p data/stores data/streams data/features"
