# Each stage is one Snakemake target. Snakemake decides what is out of date, so a stage that DVC
# starts needlessly trains nothing. Without `persist`, DVC would empty an out before its stage.
stages:
  data:
    cmd: snakemake data $SNAKEMAKE_ARGS
    params: [suite, suites, studies]
    deps: [Snakefile, src, workflow]
    outs:
      - data/stores: {persist: true}
      - data/streams: {persist: true}
      - data/features: {persist: true}
  train:
    cmd: snakemake runs $SNAKEMAKE_ARGS
    params: [suite, suites, studies]
    deps: [Snakefile, src, workflow, data/stores, data/streams, data/features]
    outs:
      - results/runs: {persist: true}
  report:
    cmd: snakemake $SNAKEMAKE_ARGS
    params: [suite, suites, studies]
    deps: [Snakefile, src, workflow, results/runs]
    metrics:
      - reports/${suite}/metrics.json: {cache: false, persist: true}
