# Magistri et al., "Elastic Feature Consolidation", ICLR 2024. The methods default to its CIFAR-100
# protocol. `tasks` counts the first, so the paper's "warm 10" is 11 tasks.

variants:
  efc_fixed: {method: efc, efc.compensate: false, label: "EFC, fixed prototypes"}
  efc_symmetric: {method: efc, efc.loss: symmetric, label: "EFM, symmetric loss"}
  efc_distilled: &distilled {method: efc, efc.elastic: 0, efc.isotropic: 10, label: "Distillation, PR-ACE"}
  efc_distilled_symmetric: {<<: *distilled, efc.loss: symmetric, label: "Distillation, symmetric loss"}
  efc_rank30: {method: efc, efc.rank: 30, label: "EFC, rank 30"}
  efc_rank50: {method: efc, efc.rank: 50, label: "EFC, rank 50"}
  efc_task: {method: efc, efc.covariance: task, label: "EFC, covariance per task"}
  efc_latest: {method: efc, efc.covariance: latest, label: "EFC, latest covariance"}

studies:
  efc_main:  # Table 1
    title: Exemplar-free learning
    grid:
      dataset: &datasets [cifar100, tiny_imagenet, imagenet_subset]
      method: [new_head, ewc, lwf, feature_distillation, fetril, efc]
      tasks: [10, 20]
    include: &warm [{tasks: 11, first_classes: 50}, {tasks: 21, first_classes: 40}]
    cells: &by_dataset
      - &small {where: {dataset: [cifar100, tiny_imagenet]}, settings: &he {first_task.he_normal: true}}
      - &tiny {where: {dataset: tiny_imagenet}, settings: {crop_area: 1, crop_padding: 8, normalize: imagenet}}
      - {where: {dataset: tiny_imagenet, tasks: [11, 21]}, settings: &half {first_classes: 100}}
      - where: {dataset: imagenet_subset}
        settings: &imagenet
          {backbone: timm/resnet18, pretrained: false, input_size: 224, center_crop: 0.875,
           crop_padding: 0, normalize: imagenet, lr: 1e-5, head_lr: 1e-4, first_task.epochs: 160,
           first_task.optimizer: sgd, first_task.lr: 0.1, first_task.momentum: 0.9,
           first_task.weight_decay: 5e-4, first_task.milestones: [80, 120, 150]}
    search:
      methods: {ewc: {ewc.weight: [5000, 50000, 500]}, lwf: {lwf.weight: [1, 3, 10]}}
      metric: final_acc_per_image
      seeds: 1
    seeds: 5
    tables: &per_dataset
      - &both {name: cifar100, where: {dataset: cifar100}, columns: [first_classes, tasks],
               metrics: [final_acc_per_image, incremental_acc_per_image]}
      - {<<: *both, name: tiny_imagenet, where: {dataset: tiny_imagenet}}
      - {<<: *both, name: imagenet_subset, where: {dataset: imagenet_subset}}
    figures: [{kind: incremental}]
    claims:
      - &over_fetril {method: efc, beats: fetril, metric: final_acc_per_image, where: {first_classes: null}}
      - {<<: *over_fetril, beats: feature_distillation}
      - {<<: *over_fetril, where: {dataset: cifar100, tasks: 10}, more_than: {tasks: 11, first_classes: 50}}
    published: [{source: exemplar-free, table: EFC Table 1}]

  efc_warm_5:  # Table A1
    title: Exemplar-free learning, warm start in five steps
    settings: {tasks: 6, first_classes: 50}
    grid: {dataset: [cifar100, tiny_imagenet], method: [fetril, efc]}
    cells: [*small, *tiny, {where: {dataset: tiny_imagenet}, settings: *half}]
    seeds: 5
    tables: [{columns: [dataset], metrics: &two [final_acc_per_image, incremental_acc_per_image]}]
    figures: []
    published: [{source: exemplar-free, table: EFC Table A1}]

  efc_imagenet_1k:  # Table A2
    title: Exemplar-free learning on ImageNet-1K, cold start
    settings: {dataset: imagenet_1k, batch_size: 256, first_task.rotation: false}
    grid: {method: [fetril, efc], tasks: [10, 20]}
    cells: [{where: {dataset: imagenet_1k}, settings: *imagenet}]
    seeds: 3
    tables: [{columns: [tasks], metrics: *two}]
    figures: []
    published: [{source: exemplar-free, table: EFC Table A2}]

  efc_ablations:
    title: The parts of EFC
    grid:
      dataset: *datasets
      method: [fetril, efc_distilled_symmetric, efc_distilled, efc_symmetric, efc_fixed, efc_rank30,
               efc_rank50, efc_task, efc_latest, efc]
      tasks: [10, 20]
    include: *warm
    cells: *by_dataset
    seeds: 5
    tables: *per_dataset
    figures: []
    claims:
      - {method: efc, beats: efc_symmetric, metric: final_acc_per_image, where: {tasks: [10, 11]}}
      - {method: efc, beats: efc_fixed, metric: final_acc_per_image, where: {tasks: [10, 11]}}
      - {method: efc, beats: efc_task, metric: final_acc_per_image, where: {tasks: [10, 11]}}
    published:
      - {source: exemplar-free, table: EFC review replies}
      - {source: exemplar-free, table: EFC prototype-update ablation}
      - {source: exemplar-free, table: EFC covariance ablation}

  efc_linear_probe:
    title: A linear probe on the 50 CIFAR-100 classes that the backbone never met
    settings: {<<: *he, dataset: cifar100, method: first_task, tasks: 2, probes: [linear_probe]}
    grid: {first_classes: [10, 20, 30, 40, 50]}
    seeds: 5
    tables: [{columns: [], metrics: [probe_acc]}]
    figures: [{kind: sweep, x: first_classes, metrics: [probe_acc]}]
    claims: [{axis: first_classes, method: 50, beats: 10, metric: probe_acc}]

  efc_perturbation:
    title: Noise along the eigenvectors of EFC's feature matrix, on CIFAR-100
    settings: {<<: *he, dataset: cifar100, method: efc, stop_after_task: 3, probes: [perturbation]}
    grid: {tasks: [10]}
    include: [{tasks: 11, first_classes: 50}]
    seeds: 5
    tables: []
    figures: [{kind: perturbation}, {kind: spectrum}]

  efc_pretrained:
    title: CIFAR-100 in 20 tasks, from an ImageNet-1K backbone
    settings:
      {dataset: cifar100, tasks: 20, backbone: timm/resnet18.a1_in1k, input_size: 224,
       normalize: imagenet, lr: 1e-5, head_lr: 1e-4, first_task.lr: 1e-5, first_task.head_lr: 1e-4,
       first_task.milestones: [], first_task.rotation: false}
    grid: {method: [fetril, efc]}
    seeds: 5
    tables: [{columns: [], metrics: *two}]
    figures: []
    claims: [{method: efc, beats: fetril, metric: final_acc_per_image}]

  efc_pass:  # a further row of Table 1, at its own code's defaults
    title: PASS on CIFAR-100, from a cold start
    settings: {dataset: cifar100, method: pass}
    grid: {tasks: [10, 20]}
    seeds: 5
    tables: [{columns: [tasks], metrics: [final_acc_per_image, incremental_acc_per_image]}]
    figures: []
    published: [{source: exemplar-free, table: EFC Table 1}]

  efc_ssre:  # likewise, on each dataset's network and inputs
    title: SSRE, from a cold and a warm start
    settings: {method: ssre}
    grid: {dataset: *datasets, tasks: [10, 20]}
    include:
      - {dataset: cifar100, tasks: 6, first_classes: 50}
      - {dataset: cifar100, tasks: 11, first_classes: 50}
      - {dataset: cifar100, tasks: 21, first_classes: 40}
    cells:
      - {where: {dataset: tiny_imagenet}, settings: {crop_padding: 8, normalize: imagenet}}
      - where: {dataset: imagenet_subset}
        settings:
          {backbone: timm/resnet18, pretrained: false, input_size: 224, center_crop: 0.875,
           crop_area: 0.08, crop_padding: 0, normalize: imagenet}
    seeds: 5
    tables: *per_dataset
    figures: []
    published: [{source: exemplar-free, table: EFC Table 1}, {source: exemplar-free, table: EFC Table A1}]
