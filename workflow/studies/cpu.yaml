# The project's evidence: what two cores can run on the real data. Its records are committed.

studies:
  cpu_cifar10:
    title: Split CIFAR-10, 200 buffer slots
    settings: {dataset: cifar10, buffer: 200}
    grid: {method: [er, er_ace]}
    seeds: 3
    tables: [{columns: [], metrics: [anytime_acc, final_acc, forgetting, tflops, memory_mb]}]
    figures: [{kind: anytime}]
    claims:
      - {method: er_ace, beats: er}
      - {method: er_ace, beats: er, metric: anytime_acc}
    published: [{source: online-replay, table: ER-ACE Table 1}]
