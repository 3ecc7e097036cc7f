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
        lambda wildcards: agenda.store_inputs(wildcards.store),
    output:
        update("data/stores/{store}/store.json"),
    log:
        "logs/store/{store}.log",
    shell:
        "{JOB} store {CALL} {wildcards.store:q} 2>&1 | tee {log:q}"


rule stream:
    """Fix the order of samples for one dataset, scenario and seed."""
    input:
        lambda wildcards: agenda.stream_inputs(wildcards.stream),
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
        lambda wildcards: agenda.features_inputs(wildcards.features),
    output:
        update("data/features/{features}/features.json"),
    log:
        "logs/features/{features}.log",
    threads: 4
    resources:
        gpu=int(agenda.gpus > 0),
        mem_mb=8000,
        runtime=60 if agenda.gpus else 600,
    shell:
        "{JOB} features {CALL} {wildcards.features:q} 2>&1 | tee {log:q}"


rule data:
    """Target: the stores, streams and features that unfinished runs need."""
    input:
        agenda.data(),
    localrule: True
    shell:
        "mkdir -p data/stores data/streams data/features"
