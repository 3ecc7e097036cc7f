# The project's evidence: what two cores can run on the real data. The suite `cpu` lists only
# studies whose records are all committed; `cpu_pending` lists those that are yet to be run.

studies:
  cpu_cifar10:
    title: Split CIFAR-10, 200 buffer slots
    settings: {dataset: cifar10, buffer: 200}
    grid: {method: [iid, er, er_cosine, er_ace, ss_il]}
    overrides: {iid: {anytime: none}, er: {seeds: 5}, er_cosine: {seeds: 4}, er_ace: {seeds: 5}}
    seeds: 3
    tables: [{columns: [], metrics: [anytime_acc, final_acc, forgetting, tflops, memory_mb]}]
    figures: [{kind: anytime}]
    claims:
      - {method: er_ace, beats: er}
      - {method: er_ace, beats: er, metric: anytime_acc}
      - {method: er_aml, beats: er}
      - {method: er_aml, beats: er, metric: anytime_acc}
      - {method: er_ace, beats: er_cosine}
    published: [{source: online-replay, table: ER-ACE Table 1}]

  cpu_anytime:
    title: Sampled and exact anytime accuracy of one ER-ACE run
    settings: {dataset: cifar10, method: er_ace}
    grid: {anytime: [sampled, exact]}
    tables: [{columns: [], metrics: [anytime_acc, final_acc]}]
    figures: [{kind: task_switch, where: {anytime: exact}}]

  cpu_cifar10_all:
    extends: cpu_cifar10
    grid: {method: [iid, er, er_cosine, er_ace, er_aml, der_pp, icarl, mir, ss_il]}

  cpu_drift:
    extends: online_drift
    grid: {method: [er, er_aml]}
    seeds: 1
    claims: []
    published: []

  cpu_cares:
    extends: cares_cifar100
    title: Task-incremental CIFAR-100, 100 slots, with a ResNet-18 encoder
    settings: {encoder: timm/resnet18.a1_in1k, encoder_size: 128}
    grid: {method: [uniform, uniform_tuned, class_balanced, cares]}
    include:
      - {method: kmeans, imbalance: 0.1}
      - {method: herding, imbalance: 0.1}
      - {method: gcr, imbalance: 0.1}
      - {method: ocs, imbalance: 0.1}
      - {method: bcsr, imbalance: 0.1}
