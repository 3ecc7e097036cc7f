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
