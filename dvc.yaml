# `plan` is cheap. It writes the names of the suite's data and runs, and a name changes with
# anything that can change a result. So a later stage runs only after such an edit, and Snakemake
# then makes only what is missing. Without `persist`, DVC would empty an out first.
stages:
  local:
    cmd: replaybench stage local
    outs:
      - local.yaml: {cache: false, persist: true}
      - .work/installed/README: {cache: false, persist: true}
  plan:
    cmd: replaybench stage plan
    params:
      - params.yaml:
    deps:
      # Links to the installed replaybench. In another Python environment, run `dvc repro --force`.
      - .work/installed/replaybench
      - .work/installed/workflow
      - local.yaml
      - workflow
      # List your plugins, datasets and other inputs. If one is missing, `dvc repro` prints its line.
    outs:
      - reports/${suite}/plan: {cache: false, persist: true}
  data:
    cmd: sh -c 'snakemake data $SNAKEMAKE_ARGS'
    deps:
      - reports/${suite}/plan/data.json
    outs:
      - data/stores: {persist: true}
      - data/streams: {persist: true}
      - data/features: {persist: true}
  train:
    cmd: sh -c 'snakemake runs $SNAKEMAKE_ARGS'
    deps:
      - reports/${suite}/plan/runs.json
      - data/stores
      - data/streams
      - data/features
    outs:
      - results/runs: {persist: true}
      - reports/${suite}/records: {cache: false, persist: true}
  report:
    cmd: sh -c 'snakemake $SNAKEMAKE_ARGS && mkdir -p reports/${suite}/figures reports/${suite}/tabular'
    params:
      - params.yaml:
    deps:
      - reports/${suite}/plan/report.json
      - reports/${suite}/records
    outs:
      - reports/${suite}/results.csv: {cache: false, persist: true}
      - reports/${suite}/cells.csv: {cache: false, persist: true}
      - reports/${suite}/claims.csv: {cache: false, persist: true}
      - reports/${suite}/verdicts.csv: {cache: false, persist: true}
      - reports/${suite}/curves.csv: {cache: false, persist: true}
      - reports/${suite}/tables: {cache: false, persist: true}
      - reports/${suite}/tabular: {cache: false, persist: true}
      - reports/${suite}/figures: {cache: false, persist: true}
      - reports/${suite}/protocols: {cache: false, persist: true}
      - reports/${suite}/manifest.json: {cache: false, persist: true}
      - reports/${suite}/index.html: {cache: false, persist: true}
    metrics:
      - reports/${suite}/metrics.json: {cache: false, persist: true}

plots:
  - reports/${suite}/curves.csv:
      template: profiles/curves.json
      x: step
      y: acc
