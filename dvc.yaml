# Each stage is one Snakemake target, and Snakemake decides what is out of date, so DVC always
# asks it. Without `persist`, DVC would empty an out before its stage.
stages:
  data:
    cmd: snakemake data $SNAKEMAKE_ARGS
    always_changed: true
    outs:
      - data/stores: {persist: true}
      - data/streams: {persist: true}
      - data/features: {persist: true}
  train:
    cmd: snakemake runs $SNAKEMAKE_ARGS
    always_changed: true
    deps: [data/stores, data/streams, data/features]
    outs:
      - results/runs: {persist: true}
  report:
    cmd: snakemake $SNAKEMAKE_ARGS
    always_changed: true
    params: [suite, suites, studies]
    deps: [results/runs]
    metrics:
      - reports/${suite}/metrics.json: {cache: false, persist: true}
