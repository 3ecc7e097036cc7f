# CARES (arXiv 2610.32799) on its two protocols. docs/selection.md says what is reconstructed.

variants:
  # Protocol 1. CARES and its ablations use their own optimiser settings; so does one uniform.
  uniform: {method: task_replay, selector: uniform, label: Uniform}
  uniform_tuned: &tuned
    {method: task_replay, selector: uniform, lr: 0.02, weight_decay: 5e-5, label: "Uniform, CARES's optimiser"}
  class_balanced: {<<: *tuned, selector: class_balanced, label: Class-balanced random}
  cares: &cares {<<: *tuned, selector: cares, label: CARES}
  cares_global: {<<: *cares, cares.per_class: false, cares.density: false, label: Global coverage}
  cares_global_density: {<<: *cares, cares.per_class: false, label: Density-weighted global}
  cares_no_density: {<<: *cares, cares.density: false, label: Per-class coverage}
  class_balanced_untuned:
    {method: task_replay, selector: class_balanced, label: "Class-balanced random, baselines' optimiser"}
  class_balanced_searched:  # its study gives the rate
    {method: task_replay, selector: class_balanced, weight_decay: 5e-5, label: Class-balanced random}
  # The reading that did best on validation data: the baselines' rate, on whole batches.
  uniform_whole: &whole
    {method: task_replay, selector: uniform, task_replay.samples: 50, weight_decay: 5e-5,
     label: "Uniform, whole batches"}
  class_balanced_whole: {<<: *whole, selector: class_balanced, label: "Class-balanced random, whole batches"}
  cares_whole: &cares_whole {<<: *whole, selector: cares, label: "CARES, whole batches"}
  cares_global_whole:
    {<<: *cares_whole, cares.per_class: false, cares.density: false, label: "Global coverage, whole batches"}
  cares_global_density_whole:
    {<<: *cares_whole, cares.per_class: false, label: "Density-weighted global, whole batches"}
  cares_no_density_whole: {<<: *cares_whole, cares.density: false, label: "Per-class coverage, whole batches"}
  cares_untuned: {method: task_replay, selector: cares, label: "CARES, baselines' optimiser"}
  cares_full_batch: {<<: *cares, epochs: 1, task_replay.samples: 100, label: "CARES, full batches"}
  kmeans_pixels: {method: task_replay, selector: kmeans_pixels, label: k-means features}
  kmeans: {method: task_replay, selector: kmeans, label: k-means embedding}
  herding: {method: task_replay, selector: herding, label: iCaRL herding}
  gradient_matching: {method: task_replay, selector: gradient_matching, label: Gradient matching}
  gcr: {method: task_replay, selector: gcr, label: GCR}
  ocs: {method: task_replay, selector: ocs, label: OCS}
  ocs_approximate: {method: task_replay, selector: ocs, ocs.exact: false, label: "OCS, approximate gradients"}
  bcsr: &bcsr {method: task_replay, selector: bcsr, label: BCSR}
  bcsr_declared:  # the defaults that BCSR's code declares, and then always overrides
    {<<: *bcsr, task_replay.decay: 0.9, task_replay.weight: 0.5, bcsr.proxy_lr: 5, bcsr.weight_lr: 5,
     label: "BCSR, declared defaults"}
  # Protocol 2. Its learner is ER, the winner of cpu_cares_search.
  cares_stream: {method: er, selector: cares, replay_pool: false, label: CARES}
  class_balanced_stream:
    {method: er, selector: class_balanced, replay_pool: false, label: Class-balanced random}
  reservoir_stream: {method: er, label: Reservoir}
  gcr_stream:  # ER's loss, with the weight that GCR gives each exemplar
    {method: der_pp, selector: gcr, der_pp.alpha: 0, der_pp.beta: 1, der_pp.draws: independent, label: GCR}
  gss: {method: er, selector: gss, er.joined: true, label: GSS}

studies:
  cares_cifar100:  # Table 1
    title: Task-incremental CIFAR-100, buffer of 100
    settings:
      <<: &inception {encoder: timm/inception_v3.tv_in1k, encoder_resize: bilinear}  # torchvision's weights
      dataset: cifar100
    grid:
      method: [uniform, uniform_tuned, kmeans_pixels, kmeans, herding, gradient_matching, gcr, ocs,
               bcsr, class_balanced, cares]
    include: &conditions [{imbalance: 0.1}, {label_noise: 0.2}]
    overrides: {ocs: {ocs.exact: true}, bcsr: {bcsr.rounds: 10}}
    seeds: 3
    tables:
      - &by_condition {columns: [imbalance, label_noise], metrics: [final_acc, forgetting_signed]}
      - name: time
        columns: []
        metrics: [final_acc, run_seconds, selection_seconds, encoder_seconds]
        where: {imbalance: 0.1}
    figures:
      - {kind: run_time, caption: "After CARES's Figure 1: accuracy against running time."}
      - {kind: kept_classes, where: {imbalance: 0.1}}
      - {kind: bars, name: mislabelled, x: dataset, metrics: [mislabelled], where: {label_noise: 0.2}}
    claims:
      - {method: cares, beats: uniform}
      - {method: cares, beats: uniform_tuned}
      - {method: cares, beats: class_balanced}
      - {method: cares, beats: bcsr}
    published: [{source: exemplar-selection, table: CARES Table 1}]

  cares_same_learner:  # whole batches, which did best on validation data, and equal tuning
    title: Selectors on one learner, tuned for each condition of CIFAR-100
    settings:
      {<<: *inception, dataset: cifar100, method: task_replay, task_replay.samples: 50, weight_decay: 5e-5}
    grid: {selector: [uniform, class_balanced, kmeans, herding, gcr, cares]}
    include: *conditions
    search: {grid: {lr: [0.15, 0.05, 0.3], task_replay.weight: [0.1, 1]}, seeds: 1}
    seeds: 10
    tables: [*by_condition]
    figures: []
    claims:
      - {axis: selector, method: cares, beats: class_balanced}
      - {axis: selector, method: cares, beats: uniform}

  cares_tiny_imagenet:  # Table 2 and Figure 1
    extends: cares_cifar100
    title: Task-incremental Tiny-ImageNet, buffer of 200
    settings:
      {dataset: tiny_imagenet, buffer: 200, batch_size: 100, replay_batch_size: 20, task_replay.samples: 20}
    published:
      - {source: exemplar-selection, table: CARES Table 2}
      - {source: exemplar-selection, table: CARES Figure 1}

  cares_ablations:
    title: The parts of CARES, on task-incremental CIFAR-100
    settings: {<<: *inception, dataset: cifar100}
    grid: {method: [class_balanced, cares_global, cares_global_density, cares_no_density, cares]}
    include: *conditions
    seeds: 3
    tables: [*by_condition]
    figures: []
    claims:
      - {method: cares_no_density, beats: cares_global, where: {imbalance: 0.1}}
      - {method: cares, beats: cares_global_density, where: {imbalance: 0.1}}
      - {method: cares, beats: cares_no_density}

  cares_gamma_pool:  # Figure 2
    title: CARES's coverage target and pool, on task-incremental CIFAR-100
    settings: {<<: *inception, dataset: cifar100, method: cares}
    grid: {cares.gamma: [0.2, 0.3, 0.4, 0.6, 0.8], pool: [100, 200, 500, 1000, 2000]}
    seeds: 3
    tables: [{columns: [pool], metrics: [final_acc]}]
    figures:
      - {kind: sweep, x: pool, caption: "After CARES's Figure 2: accuracy by coverage target and pool size."}
    published: [{source: exemplar-selection, table: CARES Figure 2}]

  cares_stream:  # Table 3
    title: Class-incremental streams in chunks
    settings:
      <<:
        - *inception
        - &stream
          {scenario: chunked, tasks: 5, backbone: resnet18, normalize: dataset, augment: true, lr: 0.05,
           batch_size: 10, replay_batch_size: 32, anytime: none}
    grid:
      dataset: [cifar10, cifar100, tiny_imagenet]
      method: [reservoir_stream, class_balanced_stream, gss, gcr_stream, cares_stream]
      buffer: [200, 500, 2000]
    cells: [{where: {dataset: tiny_imagenet}, settings: {tasks: 10}}]
    seeds: 15
    tables: &both_ways [{metrics: [final_acc, within_task_acc]}]
    figures: [{kind: sweep}]
    claims: [{method: cares_stream, beats: gcr_stream}, {method: cares_stream, beats: class_balanced_stream}]
    published:
      - {source: exemplar-selection, table: CARES Table 3}
      - {source: exemplar-selection, table: GCR abstract}

  cares_encoders:
    title: CARES's encoder, on CIFAR-100 in chunks
    settings: {<<: *stream, dataset: cifar100, method: cares_stream, buffer: 500}
    grid: {encoder: [timm/inception_v3.tv_in1k, timm/resnet18.a1_in1k, timm/resnet50.a1_in1k]}
    cells: [{where: {encoder: timm/inception_v3.tv_in1k}, settings: {encoder_resize: bilinear}}]
    seeds: 15
    tables: [{columns: [], metrics: [final_acc, within_task_acc, encoder_seconds]}]
    figures: []

  cares_capacity:  # the Class-IL column of Table 12
    title: CARES's memory and pool, on CIFAR-100 in chunks
    settings: {<<: [*inception, *stream], dataset: cifar100, method: cares_stream}
    grid: {buffer: [200, 500, 1000]}
    include: [{buffer: 500, pool: 200}, {buffer: 500, pool: 500}]
    seeds: 15
    tables: [{columns: [], metrics: [final_acc, within_task_acc, selection_seconds]}]
    figures: []
    published: [{source: exemplar-selection, table: CARES Table 12}]

  cares_capacity_tasks:  # the Task-IL column of Table 12, read as protocol 1 on whole batches
    title: CARES's memory and pool, on task-incremental CIFAR-100
    settings: {<<: *inception, dataset: cifar100, method: cares_whole, task_replay.weight: 1}
    grid: {buffer: [200, 1000]}
    include: [{buffer: 500, pool: 200}, {buffer: 500, pool: 1000}]
    seeds: 3
    tables: [{columns: [], metrics: [final_acc, selection_seconds]}]
    figures: []
    published: [{source: exemplar-selection, table: CARES Table 12}]

  online_selectors:  # in neither paper
    title: Selectors on online Split CIFAR-10
    settings: {<<: *inception, dataset: cifar10}
    grid:
      method: [er, er_ace, er_aml, der_pp]
      selector: [reservoir, large_reservoir, uniform, herding, cares]
      buffer: [200, 1000]
      augment: [false, true]
    seeds: 5
    tables: [{metrics: [anytime_acc, final_acc, memory_mb]}]
    figures: [{kind: bars, x: selector}]
    claims:
      - {axis: selector, method: cares, beats: large_reservoir}
      - {axis: selector, method: cares, beats: uniform}
