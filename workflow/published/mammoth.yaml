# How to read mammoth.csv. online-replay.yaml explains the keys.
title: Mammoth
citation: >-
  The repository aimagelab/mammoth: the table in the README of its first release, which accompanied
  Buzzega et al., NeurIPS 2020, arXiv 2004.07211; and the results in its scripts/reproduce.json.

datasets: {Seq-CIFAR-10: cifar10, Seq-CIFAR-100: cifar100, Seq-Tiny-ImageNet: tiny_imagenet}
metrics: {Class-IL: final_acc, Task-IL: within_task_acc}

methods:
  Fine-tuning: {method: finetune}
  ER: {method: er, er.joined: true}
  A-GEM: {method: agem}
  DER++: {method: der_pp, der_pp.draws: independent}
  X-DER: {method: xder, xder.similarity_weight: 3000}

settings:
  5 tasks; 50 epochs: &mammoth
    {backbone: resnet18, normalize: dataset, tasks: 5, epochs: 50, batch_size: 32, replay_batch_size: 32}
  10 tasks; 100 epochs: {<<: *mammoth, tasks: 10, epochs: 100}
  10 tasks; 50 epochs; two milestones: {<<: *mammoth, tasks: 10, lr_milestones: [35, 45], lr_gamma: 0.2}

identity: [method]
tuned: [lr, replay_batch_size, der_pp.alpha, der_pp.beta]
layouts: {}

caveats:
  - when: {table: reproduce.json, method: A-GEM}
    reason: that version of Mammoth stores only one batch of each task
