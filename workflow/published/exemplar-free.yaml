# How to read exemplar-free.csv. online-replay.yaml explains the keys.
title: EFC
citation: >-
  Magistri, Trinci, Soutif-Cormerais, van de Weijer and Bagdanov, "Elastic Feature Consolidation for
  Cold Start Exemplar-Free Incremental Learning", ICLR 2024, arXiv 2402.03917.

datasets:
  {Split-CIFAR-100: cifar100, Split-Tiny-ImageNet: tiny_imagenet,
   Split-ImageNet-Subset: imagenet_subset, Split-ImageNet-1K: imagenet_1k}

# Test sets are balanced, so a mean over images weighs each task by its classes.
metrics: {A_T: final_acc_per_image, A_inc: incremental_acc_per_image}

methods:
  EFC: {method: efc}
  EFC fixed prototypes: {method: efc, efc.compensate: false}
  EFC one covariance per task: {method: efc, efc.covariance: task}
  EFC last-task covariance: {method: efc, efc.covariance: latest}
  FeTrIL: {method: fetril}
  LwF: {method: lwf}
  PASS: {method: pass}
  SSRE: {method: ssre}
  EWC: {method: ewc}

settings:
  cold 10:
    tasks: 10
    for: &by_dataset
      cifar100: &he {first_task.he_normal: true}
      tiny_imagenet: &tiny {<<: *he, crop_area: 1, crop_padding: 8, normalize: imagenet}
      imagenet_subset: &imagenet
        {backbone: timm/resnet18, pretrained: false, input_size: 224, center_crop: 0.875,
         crop_padding: 0, normalize: imagenet, lr: 1e-5, head_lr: 1e-4, first_task.epochs: 160,
         first_task.optimizer: sgd, first_task.lr: 0.1, first_task.momentum: 0.9,
         first_task.weight_decay: 5e-4, first_task.milestones: [80, 120, 150]}
      imagenet_1k: {<<: *imagenet, batch_size: 256, first_task.rotation: false}
  cold 20: {tasks: 20, for: *by_dataset}
  warm 5: &warm
    {tasks: 6, first_classes: 50, for: {<<: *by_dataset, tiny_imagenet: {<<: *tiny, first_classes: 100}}}
  warm 10: {<<: *warm, tasks: 11}
  warm 20: {<<: *warm, tasks: 21, first_classes: 40}

identity: [method, tasks, first_classes, efc.compensate, efc.covariance, efc.rank, efc.loss]
tuned: [ewc.weight, lwf.weight]
alike: {precision: [fp32, tf32]}
layouts: {imagenet_subset: folder, imagenet_1k: folder}

caveats:
  - when: {method: SSRE}
    reason: ours follows SSRE's own code, and we do not know how the paper trained its first task
  - when: {metric: A_T_gain}
    reason: derived from other rows
  - when: {metric: gain_over_10}
    reason: only a lower bound is given; read it against the study's table
