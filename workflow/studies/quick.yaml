# Miniatures of the papers' studies: every method, and each kind of table and figure.

studies:
  quick_main:
    extends: online_cifar10
    title: Split digits
    settings: &small {dataset: digits, image_size: 16, crop_padding: 1, backbone: tiny_resnet18,
                      lr: 0.05, anytime_every: 5}
    grid:
      method: [iid, iid_pp, finetune, der_pp, der_pp_ace, er, icarl, mir, ss_il, er_ace, er_aml, gdumb]
      buffer: [50, 200]
      augment: [false]
    include: [{method: der_pp, augment: true}, {method: gdumb, augment: true}]
    overrides: {gdumb: {gdumb.epochs: 16}}
    seeds: 3
    published: [{source: online-replay, table: ER-ACE Table 1, dataset: cifar10}]

  quick_tuning:
    title: Tuning on split digits
    settings: {<<: *small, buffer: 50, augment: true}
    grid: {method: [er, er_ace]}
    search: {grid: {lr: [0.01, 0.1]}, seeds: 1}
    seeds: 2
    figures: [{kind: bars, x: dataset, metrics: [anytime_acc, final_acc]}]

  quick_blurry:
    extends: online_blur_levels
    title: Blurry digits
    settings: *small
    grid: {method: [er, er_ace], blurry.level: [2, 4]}
    seeds: 2
    published: []

  quick_analyses:
    title: Analyses on split digits
    settings:
      <<: *small
      buffer: 50
      split: validation
      anytime: exact
      anytime_scope: all
      probes: [buffer_overlap, drift, features, gradient_norm]
      features.steps: [1, 5, 15]
    grid: {method: [er, er_ace, er_aml, er_aml_triplet_all]}
    seeds: 2
    tables: [{columns: [], metrics: [final_acc, forgetting, drift_task2]}]
    figures:
      - {kind: task_switch}
      - {kind: current_task}
      - {kind: compute}
      - {kind: drift}
      - {kind: gradient_norm}
      - {kind: features}
      - {kind: buffer_overlap}

  quick_cares:
    extends: cares_cifar100
    title: Task-incremental digits, 20 slots; the encoder is raw pixels
    settings: &few
      {dataset: digits, image_size: 12, train_per_class: 30, buffer: 20, encoder: pixels, epochs: 2,
       batch_size: 20, task_replay.samples: 10, ocs.random_batches: 1, bcsr.rounds: 1}
    grid: {method: [uniform, class_balanced, cares]}
    include:
      - {method: uniform_tuned, imbalance: 0.1}
      - {method: kmeans_pixels, imbalance: 0.1}
      - {method: kmeans, imbalance: 0.1}
      - {method: herding, imbalance: 0.1}
      - {method: gradient_matching, imbalance: 0.1}
      - {method: gcr, imbalance: 0.1}
      - {method: ocs, imbalance: 0.1}
      - {method: bcsr, imbalance: 0.1}
    seeds: 2
    published: []

  quick_cares_ablations:
    extends: cares_ablations
    title: The parts of CARES, on digits; the encoder is raw pixels
    settings: *few
    exclude: [{imbalance: 1}]
    seeds: 1

  quick_cares_sweeps:
    extends: cares_gamma_pool
    title: CARES's coverage target, pool and encoder size, on digits; the encoder is raw pixels
    settings: *few
    grid: {cares.gamma: [0.4, 0.8], pool: [20, 40]}
    include: [{cares.gamma: 0.4, encoder_size: 4}]
    seeds: 1
    published: []

  quick_cares_stream:
    title: Digits in chunks; the encoder is raw pixels
    settings:
      {<<: *small, train_per_class: 40, scenario: chunked, chunked.size: 50, encoder: pixels,
       augment: true, anytime: none, der_pp.draws: independent}
    grid: {method: [der_pp, gss, gcr_stream, cares_stream], buffer: [20, 50]}
    tables: [{metrics: [final_acc, within_task_acc]}]
    figures: []

  quick_selectors:
    extends: online_selectors
    title: Selectors on split digits; the encoder is raw pixels
    settings: {<<: *small, train_per_class: 40, encoder: pixels, buffer: 20, augment: false}
    grid: {method: [er, er_ace]}
    seeds: 1
