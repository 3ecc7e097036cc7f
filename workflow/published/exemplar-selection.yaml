# How to read exemplar-selection.csv. online-replay.yaml explains the keys.
title: CARES
citation: >-
  CARES, arXiv 2610.32799, from a summary of the paper; and Tiwari et al., "GCR: Gradient Coreset
  Based Replay Buffer Selection for Continual Learning", arXiv 2111.11210.

datasets:
  {Split-CIFAR-10: cifar10, Split-CIFAR-100: cifar100, Split-Tiny-ImageNet: tiny_imagenet,
   not stated: cifar100}

metrics: {A_T: final_acc, A_T_gain_over_BCSR: final_acc, A_T_gain_over_GCR: final_acc}

# These metrics are differences from another method, paired by seed.
gains: {A_T_gain_over_BCSR: BCSR, A_T_gain_over_GCR: GCR}

methods:
  CARES: {selector: cares}
  BCSR: {selector: bcsr}
  GCR: {selector: gcr}

settings:
  protocol 1 TIL balanced: &first
    method: task_replay
    for:
      cares: {lr: 0.02, weight_decay: 5e-5}
      bcsr: {bcsr.rounds: 10}
      tiny_imagenet: {batch_size: 100, replay_batch_size: 20, task_replay.samples: 20}
  protocol 1 TIL imbalanced: {<<: *first, imbalance: 0.1}
  protocol 1 TIL label noise: {<<: *first, label_noise: 0.2}
  protocol 2 CIL: &second
    {method: er, scenario: chunked, tasks: 5, backbone: resnet18, normalize: dataset,
     augment: true, lr: 0.05, batch_size: 10, replay_batch_size: 32,
     for: {cares: {replay_pool: false}, tiny_imagenet: {tasks: 10},
           gcr: {method: der_pp, der_pp.alpha: 0, der_pp.beta: 1, der_pp.draws: independent}}}
  # Table 12 states no protocol. Its two columns fit different ones.
  capacity sweep CIL: *second
  pool sweep P=200 CIL: {<<: *second, pool: 200, identity: [pool]}
  pool sweep P=1000 CIL: {<<: *second, pool: 1000, identity: [pool]}
  capacity sweep TIL: &whole
    {method: task_replay, task_replay.samples: 50, task_replay.weight: 1, weight_decay: 5e-5}
  pool sweep P=200 TIL: {<<: *whole, pool: 200, identity: [pool]}
  pool sweep P=1000 TIL: {<<: *whole, pool: 1000, identity: [pool]}

identity: [method, selector, scenario, imbalance, label_noise, cares.per_class, cares.density]
tuned: [lr, weight_decay, cares.gamma, pool]
# Names for one thing, whose difference is only noted. The two encoders have the same weights, and
# torchvision's scales bilinearly.
alike:
  encoder: [inception_v3, timm/inception_v3.tv_in1k]
  encoder_resize: [bilinear, pytorch]
  encoder_precision: [fp32, tf32]
  precision: [fp32, tf32]
layouts: {}

unjudged:
  - when: {dataset: not stated, table: CARES}
    reason: fitted, not reproduced, since the dataset and protocol are our guess and these figures guided it
  - when: {note: transcription error, metric: A_T}
    reason: 54.88 is given for two different cells, so one may be miscopied
  - when: {table: CARES Table 3, dataset: Split-CIFAR-100}
    reason: fitted, not reproduced, since this figure guided our choice of learners to search

caveats:
  - when: {metric: runtime}
    reason: timed on other hardware
  - when: {metric: seconds}
    reason: timed on other hardware
  - when: {metric: _over_K}
    reason: derived from other rows
  - when: {metric: _over_P}
    reason: derived from other rows
  - when: {metric: best_}
    reason: read it against the sweep's table
  - when: {table: GCR abstract}
    reason: a headline claim, not a table cell

marked:
  - when: {}
    reason: read in a summary of the paper
