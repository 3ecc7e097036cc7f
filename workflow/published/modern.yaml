# How to read modern.csv. online-replay.yaml explains the keys.
title: Newer baselines
citation: >-
  Each row's note names where its figure was read. Few are from a method's own paper.

datasets: {Split-CIFAR-10: cifar10, Split-CIFAR-100: cifar100}
metrics: {Acc: final_acc, A_T: final_acc, A_inc: incremental_acc}

methods:
  ER: {method: er}
  ER-ACE: {method: er_ace}
  SCR: {method: scr}
  PCR: {method: pcr}
  RAR: {method: rar}
  dual view: {method: dual_view}
  GSA: {method: gsa}
  MOSE: {method: mose}
  MOE-MOSE: {method: mose, mose.experts: all}
  SimpleCIL: {method: simple_cil}
  LDA with OAS: {method: slda, slda.covariance: oas}
  RanPAC: {method: ranpac}
  RanPAC without projection: {method: ranpac, ranpac.width: 0}
  FeCAM: {method: fecam}
  RanDumb: {method: randumb}
  RanDumb without Fourier features: {method: randumb, randumb.width: 0}
  DualPrompt: {method: dual_prompt}
  CODA-Prompt: {method: coda_prompt}

settings:
  20 tasks; width 20: &rar
    {tasks: 20, class_order: shuffled, normalize: unit, lr: 0.1,
     for: {er: {predictor: nearest_mean}, scr: {scr.temperature: 0.07, scr.review: false}}}
  20 tasks; width 20; 10 updates; 1 operation: &notebook
    {<<: *rar, randaugment_version: imagenet, identity: [repeats, randaugment_count]}
  20 tasks; width 20; 1 update; 1 operation: {<<: *notebook, repeats: 1}
  20 tasks; width 20; 1 update; 2 operations: {<<: *notebook, repeats: 1, randaugment_count: 2}
  5 tasks; width 20; with review: {class_order: shuffled}
  5 tasks; width 20; without review: {class_order: shuffled, scr.review: false}
  10 tasks; width 20; replay 10:
    {tasks: 10, class_order: shuffled, normalize: unit, lr: 0.1, replay_batch_size: 10}
  5 tasks; width 64; replay 64: &wide {class_order: shuffled, backbone: resnet18, replay_batch_size: 64}
  10 tasks; width 64; replay 64: &ten {<<: *wide, tasks: 10}
  10 tasks; ResNet-18; replay 64; Adam: {<<: *ten, optimizer: adam, lr: 1e-3}
  10 tasks: *ten
  20 tasks; augreg_in21k; bicubic 256 centre 224:
    {tasks: 20, class_order: 1993, encoder_crop: 0.875, encoder_normalize: unit}
  10 tasks; augreg_in21k; bicubic 224: &stored {tasks: 10, class_order: 1993, encoder_normalize: unit}
  10 tasks; augreg_in21k; bilinear 224: {<<: *stored, encoder_resize: bilinear}
  augreg_in21k; bicubic 224: *stored
  10 tasks; augreg_in21k_ft_in1k; bilinear 224: &prompts
    {tasks: 10, class_order: shuffled, normalize: unit, resize: bilinear}
  10 tasks; original ImageNet-21k weights; 256 centre 224: *prompts
  pixels: {}
  pixels; D 25000: {}
  pixels; D 5000: {randumb.width: 5000}

identity:
  [method, tasks, randaugment_version, scr.review, mose.experts, slda.covariance, ranpac.width,
   randumb.width]
tuned: []
alike: {encoder_precision: [fp32, tf32]}
layouts: {}

caveats:
  - when: {setting: original ImageNet-21k weights}
    reason: it uses Google's original weights
  - when: {table: CODA-Prompt Table 2, method: DualPrompt}
    reason: it is CODA-Prompt's own version of DualPrompt

unjudged:
  - when: {setting: 1 update; 1 operation}
    reason: we chose our reading of the notebook's augmentation by this figure
  - {when: {table: DLER}, reason: &other "a third party's run, whose augmentation we do not know"}
  - {when: {table: PDFK}, reason: *other}
  - {when: {table: SPIN}, reason: *other}
  - {when: {table: S6MOD}, reason: "quoted at second hand, without its protocol"}
