# Chen et al., "Adaptive Retention & Correction", ICLR 2025, on a test stream that is shuffled and
# starts afresh after each task. Only the studies named "diagnostic" depart from that.

variants:
  finetune_host: {method: linear_host, freeze_backbone: false, arc.soften: true, label: Fine-tuning}
  linear_host_full: {method: linear_host, linear_host.loss: full, label: "Linear, full softmax"}
  icarl_host: {method: replay_host, freeze_backbone: false, label: "Replay, backbone trained"}
  replay_retention: {method: replay_host, adapter: arc, arc.gamma: 0, label: "Replay, retention alone"}
  replay_correction: {method: replay_host, adapter: arc, arc.beta: 1, label: "Replay, correction alone"}
  # The ablations, on L2P at the settings of the authors' code.
  l2p_arc: &arc
    {method: l2p, adapter: arc, adapter_lr: 5e-6, arc.beta: 0.7, arc.gamma: 0.7, arc.tau: 1.5, label: ARC}
  l2p_retention: {<<: *arc, arc.gamma: 0, label: Retention alone}
  l2p_correction: {<<: *arc, arc.beta: 1, label: Correction alone}
  l2p_cross_entropy: {<<: *arc, arc.loss: cross_entropy, label: Cross-entropy alone}
  l2p_entropy: {<<: *arc, arc.loss: entropy, label: Entropy alone}
  l2p_no_temperature: {<<: *arc, arc.tau: 1, label: No temperature}
  l2p_plain_confidence: {<<: *arc, arc.relative: false, label: Plain confidence}
  l2p_code:
    {<<: *arc, arc.retain_on: all, arc.adapt_prompts: true, test_batch_size: 2, label: "As in the authors' code"}

studies:
  arc_main:
    title: Test-time adapters on a pretrained ViT-B/16
    settings: &paper
      {class_order: 1993, augment: true, crop_area: 0.05, crop_padding: 0, center_crop: 0.875, normalize: unit}
    grid:
      dataset: [cifar100, imagenet_r]
      tasks: [10, 20]
      method: [linear_host, finetune_host, icarl_host, der, memo, l2p, dual_prompt, coda_prompt, slca]
      adapter: [none, tent, cotta, arc]
    overrides: {l2p: {arc.tau: 1.5}}
    cells:
      - {where: {dataset: imagenet_r, method: [icarl_host, l2p]}, settings: {epochs: 10, batch_size: 32}}
      - {where: {dataset: imagenet_r, method: icarl_host}, settings: {buffer: 4000}}
    search:
      methods: {finetune_host: {arc.beta: [0.6, 0.7]}}
      grid: {adapter_lr: [1e-5, 3e-6, 1e-4], arc.beta: [0.7, 0.8], arc.gamma: [0.7, 1, 1.5]}
      seeds: 1
    seeds: 3
    tables:
      - &by_split {name: cifar100, where: {dataset: cifar100}, columns: [tasks],
                   metrics: [final_acc, incremental_acc, forgetting_signed]}
      - {<<: *by_split, name: imagenet_r, where: {dataset: imagenet_r}}
      - name: detectors
        where: {adapter: arc, tasks: 10}
        columns: []
        metrics: [retention_rate, retention_precision, correction_rate, correction_precision, images_per_second]
      - name: bias
        where: {adapter: none, tasks: 10}
        columns: []
        metrics: [final_acc, within_task_acc, newest_task_errors]
    figures: [{kind: bars, x: adapter}]
    claims:
      - &gain {axis: adapter, method: arc, beats: none, where: {tasks: 10}}
      - {<<: *gain, metric: forgetting_signed}
      - {<<: *gain, beats: tent}
      - {<<: *gain, beats: cotta}
    published:
      - {source: test-time, table: ARC abstract}
      - {source: test-time, table: ARC review replies}
      - {source: test-time, table: ARC third-party reviews}

  arc_features:  # one pass of the encoder serves every run; its weights and crop are the authors'
    title: ARC on stored ViT-B/16 features of CIFAR-100
    settings:
      {dataset: cifar100, tasks: 10, class_order: 1993, backbone: features, lr: 0.01,
       encoder: timm/vit_base_patch16_224.augreg_in21k_ft_in1k, encoder_normalize: unit, encoder_crop: 0.875,
       test_batch_size: 1}
    grid: {method: [linear_host, linear_host_full, replay_host], adapter: [none, entropy_head, arc]}
    search: {grid: {adapter_lr: [1e-5, 1e-4, 1e-3], arc.gamma: [0.7, 1, 1.5, 3]}, seeds: 1}
    seeds: 5
    tables: [{columns: [adapter], metrics: [final_acc]}]
    figures: []
    claims: [{axis: adapter, method: arc, beats: none}]

  arc_ablations:
    title: The parts of ARC, on L2P and CIFAR-100
    settings: &cifar {<<: *paper, dataset: cifar100, tasks: 10}
    grid:
      method: [l2p, l2p_retention, l2p_correction, l2p_cross_entropy, l2p_entropy, l2p_no_temperature,
               l2p_plain_confidence, l2p_code, l2p_arc]
    seeds: 3
    tables: &plain [{columns: [], metrics: [final_acc, incremental_acc, forgetting_signed]}]
    figures: []
    claims: [{method: l2p_arc, beats: l2p_retention}, {method: l2p_arc, beats: l2p_correction}]

  arc_thresholds:
    title: ARC's thresholds, on L2P and CIFAR-100
    settings: &l2p {<<: *cifar, method: l2p, adapter: arc, adapter_lr: 5e-6, arc.tau: 1.5}
    grid: {arc.beta: [0.6, 0.7, 0.8, 0.9], arc.gamma: [0.6, 0.7, 0.8, 0.9, 1.0, 1.1]}
    seeds: 3
    tables: [{columns: [arc.gamma], metrics: [final_acc]}]
    figures: [{kind: sweep, x: arc.gamma}]

  arc_diagnostic:
    title: What ARC's gain depends on, on L2P and CIFAR-100
    settings: {<<: *l2p, arc.beta: 0.7, arc.gamma: 0.7}
    grid: {test_order: [shuffled, class_sorted], test_batch_size: [1, 16, 128]}
    include: [{test_mode: held_out, test_batch_size: 16}, {test_mode: carry_over, test_batch_size: 16}]
    seeds: 3
    tables: *plain
    figures: []
    claims: [{axis: test_order, method: class_sorted, beats: shuffled}]

  arc_online:  # in neither paper
    title: ARC on online Split CIFAR-10, buffer of 200
    settings: {dataset: cifar10, anytime: none, predict_over: seen, task_checkpoints: true}
    grid: {method: [er, er_ace], adapter: [none, arc]}
    search: {grid: {adapter_lr: [1e-5, 1e-4, 1e-3], arc.gamma: [0.7, 1, 1.5]}, seeds: 1}
    seeds: 5
    tables: *plain
    figures: []
    claims: [{axis: adapter, method: arc, beats: none}]
