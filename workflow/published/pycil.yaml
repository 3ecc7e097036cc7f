# How to read pycil.csv. online-replay.yaml explains the keys.
title: PyCIL
citation: >-
  Zhou, Wang, Ye and Zhan, "PyCIL: A Python Toolbox for Class-Incremental Learning",
  arXiv 2112.12533, from the figure in its repository's README.

datasets: {CIFAR-100: cifar100}
metrics: {A_T: final_acc_per_image}

methods:
  iCaRL: {method: replay_host, freeze_backbone: false}
  BiC: {method: bic}
  DER: {method: der}

settings:
  10 classes then 9 tasks of 10: &pycil
    {tasks: 10, class_order: 1993, backbone: resnet32, normalize: dataset, batch_size: 128, lr: 0.1,
     epochs: 170,
     for: {replay_host: {lr_milestones: [80, 120]}, bic: {lr_milestones: [60, 100, 140]},
           der: {lr_milestones: [80, 120, 150]}}}
  50 classes then 5 tasks of 10: {<<: *pycil, tasks: 6, first_classes: 50}

identity: [method, tasks, first_classes]
tuned: []
layouts: {}

caveats:
  - when: {method: iCaRL}
    reason: >-
      PyCIL trains the first task for 200 epochs and jitters brightness, and the figure does not say
      whether the head or the class means predict
  - when: {method: DER}
    reason: PyCIL trains the first task for 200 epochs, jitters brightness and aligns the head's weights
  - when: {method: BiC}
    reason: >-
      PyCIL jitters brightness, keeps every task's correction, and validates on exemplars that it has
      trained on; ours follows BiC's authors
