# Miniatures of the papers' studies. The suite `quick` has the first_ ones, one for each paper;
# `tour` has the quick_ ones, with each kind of table and figure.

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
    claims: [{method: er_ace, beats: er}]
    published: []

  quick_analyses:
    title: Analyses on split digits
    settings:
      <<: *small
      buffer: 50
      split: validation
      anytime: exact
      anytime_scope: all
      probes: [buffer_overlap, drift, embedding, features, gradient_norm]
      embedding.images: 200
      features.steps: [1, 5, 15]
    grid: {method: [er, er_ace, er_aml, er_aml_triplet_all]}
    seeds: 2
    tables: [{columns: [], metrics: [final_acc, forgetting, drift_task2]}]
    figures:
      - {kind: task_switch}
      - {kind: current_task}
      - {kind: compute}
      - {kind: embedding}
      - {kind: drift}
      - {kind: gradient_norm}
      - {kind: features}
      - {kind: buffer_overlap}

  quick_cares:
    extends: cares_cifar100
    title: Task-incremental digits, buffer of 20; the encoder is raw pixels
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
       augment: true, anytime: none}
    grid: {method: [reservoir_stream, gss, gcr_stream, cares_stream], buffer: [20, 50]}
    tables: [{metrics: [final_acc, within_task_acc]}]
    figures: []

  quick_selectors:
    extends: online_selectors
    title: Selectors on split digits; the encoder is raw pixels
    settings: {<<: *small, train_per_class: 40, encoder: pixels, buffer: 20, augment: false}
    grid: {method: [er, er_ace]}
    seeds: 1

  quick_efc:
    title: Exemplar-free digits
    settings: &free
      {dataset: digits, image_size: 12, crop_padding: 1, crop_area: 0.7, train_per_class: 30,
       backbone: tiny_resnet18, class_order: sorted, batch_size: 20, epochs: 2, lr: 3e-4, head_lr: 0.03,
       tasks: 3, first_task.epochs: 4, first_task.lr: 0.003}
    grid: {method: [new_head, ewc, lwf, feature_distillation, fetril, efc], first_classes: [null, 6]}
    seeds: 2
    tables: [{columns: [first_classes], metrics: &weighted [final_acc_per_image, incremental_acc_per_image]}]
    figures: [{kind: incremental}]
    claims: [{method: efc, beats: fetril, where: {first_classes: null}, more_than: {first_classes: 6}}]

  quick_efc_ablations:
    title: The parts of EFC, on digits
    settings: {<<: *free, probes: [perturbation]}
    grid: {method: [efc_distilled, efc_symmetric, efc_fixed, efc_rank30, efc_task, efc_latest, efc]}
    tables: [{columns: [], metrics: *weighted}]
    figures: [{kind: perturbation, where: {method: efc}}, {kind: spectrum, where: {method: efc}}]

  quick_efc_probe:
    title: A linear probe on four digits that the backbone never met
    settings: {<<: *free, method: first_task, probes: [linear_probe], linear_probe.classes: 4}
    grid: {first_classes: [null, 6]}
    tables: [{columns: [], metrics: [probe_acc]}]
    figures: []

  quick_diet:
    title: Digits with few labels, on a budget; pretrained on the same digits, unlabelled
    settings:
      {dataset: digits, image_size: 12, crop_padding: 1, backbone: vit_nano, label_rate: 0.05,
       batch_size: 20, budget_steps: 10, lr: 0.003, dietcl.threshold: 8, dietcl.alpha: 1,
       pretrain_dataset: digits, mae.epochs: 2, mae.batch_size: 64}
    grid:
      method: [diet_joint, diet_finetune, diet_ewc, diet_gdumb, diet_two_stage, diet_er_uniform, diet_er,
               diet_er_ace, diet_m, diet_b, diet_r, dietcl]
    overrides: {diet_joint: {budget_steps: 50}}
    tables: [{columns: [], metrics: [final_acc, incremental_acc, learning_acc, budget_used, tflops]}]
    figures: []

  quick_diet_budgets:
    extends: quick_diet
    title: The budget, on digits with few labels
    grid: {method: [diet_er, dietcl], budget_steps: [5, 10, 20]}
    tables: [{columns: [budget_steps], metrics: [final_acc]}]
    figures: [{kind: sweep, x: budget_steps}]

  quick_arc:
    title: Test-time adapters on digits; the backbones are not pretrained
    settings: &hosted
      {dataset: digits, image_size: 12, input_size: null, train_per_class: 30, test_per_class: 12,
       backbone: tiny_resnet18, freeze_backbone: false, batch_size: 20, epochs: 2, lr: 0.02, buffer: 20,
       tasks: 3, arc.beta: 0.5, anytime: none, predict_over: seen, task_checkpoints: true}
    grid: {method: [linear_host, replay_host, l2p, er_ace], adapter: [none, entropy_head, tent, cotta, arc]}
    overrides: {l2p: {backbone: vit_nano}}
    tables:
      - {columns: [adapter], metrics: [final_acc]}
      - name: detectors
        where: {adapter: arc}
        columns: []
        metrics: [retention_rate, correction_rate, newest_task_errors, images_per_second]
    figures: [{kind: bars, x: adapter}]

  quick_arc_diagnostic:
    title: ARC on digits, by the order of the test images
    settings: {<<: *hosted, method: replay_host, adapter: arc}
    grid: {test_order: [shuffled, class_sorted], test_mode: [online, held_out, carry_over]}
    tables: [{columns: [test_order], metrics: [final_acc]}]
    figures: []

  quick_modern:
    title: Newer online methods on digits, against their cost
    settings: {<<: *small, image_size: 12, train_per_class: 20, buffer: 30, anytime: none}
    grid: {method: [er, pcr, scr, dual_view, rar]}
    tables: [{columns: [], metrics: [final_acc, tflops_measured]}]
    figures: [{kind: frontier}]

  first_online:
    title: Online replay on handwritten digits
    settings: {<<: *small, image_size: 12, buffer: 50}
    grid: {method: [finetune, er, er_ace]}
    seeds: 3
    tables: [{columns: [], metrics: [anytime_acc, final_acc, forgetting]}]
    figures: [{kind: anytime}]
    claims: [{method: er_ace, beats: all}]

  first_cares:
    title: CARES chooses what the buffer keeps; its encoder here is raw pixels
    settings: *few
    grid: {method: [class_balanced, cares]}
    tables: [{columns: [], metrics: [final_acc]}]
    figures: [{kind: kept_classes}]

  first_efc:
    title: EFC learns with no buffer
    settings: *free
    grid: {method: [fetril, efc]}
    tables: [{columns: [], metrics: *weighted}]
    figures: []

  first_diet:
    extends: quick_diet
    title: DietCL learns from few labels, on a budget
    grid: {method: [diet_er, dietcl]}

  first_arc:
    title: ARC corrects a model at test time
    settings: {<<: *hosted, method: replay_host}
    grid: {adapter: [none, arc]}
    search: {grid: {arc.gamma: [0.7, 1.5]}, seeds: 1}
    tables: [{columns: [], metrics: [final_acc]}]
    figures: []
