# The class-incremental protocols of Mammoth and PyCIL, with several epochs on each task. Extend one
# to add your method. Rates and weights are those of the two projects' configuration files.

variants:
  pycil_icarl: {method: replay_host, freeze_backbone: false, label: "iCaRL, by its head"}

studies:
  seq_cifar10:
    title: Mammoth's Seq-CIFAR-10
    settings: &mammoth
      {dataset: cifar10, tasks: 5, backbone: resnet18, normalize: dataset, augment: true, epochs: 50,
       batch_size: 32, replay_batch_size: 32, lr: 0.03, der_pp.draws: independent, anytime: none}
    grid: &replay {method: [finetune, er_joined, agem, der_pp], buffer: [200, 500, 5120]}
    overrides: {finetune: {lr: 0.1}, er: {lr: 0.1}}
    cells:
      - {where: {method: der_pp, buffer: 200}, settings: {der_pp.alpha: 0.1, der_pp.beta: 0.5}}
      - {where: {method: der_pp, buffer: 500}, settings: {der_pp.alpha: 0.2, der_pp.beta: 0.5}}
      - {where: {method: der_pp, buffer: 5120}, settings: {der_pp.alpha: 0.1, der_pp.beta: 1}}
    seeds: 5
    tables: &both [{metrics: [Class-IL, Task-IL]}]
    figures: []
    claims: &claims [{method: der_pp, beats: er_joined}]
    published:
      - &readme {source: mammoth, table: Mammoth README}
      - &reproduced {source: mammoth, table: Mammoth reproduce.json}

  seq_cifar100:
    title: Mammoth's Seq-CIFAR-100
    settings: {<<: *mammoth, dataset: cifar100, tasks: 10, lr_milestones: [35, 45], lr_gamma: 0.2}
    grid: {method: [finetune, er_joined, der_pp, xder], buffer: [500]}
    overrides:
      er: {lr: 0.1}
      der_pp: {der_pp.alpha: 0.3, der_pp.beta: 0.5}
      xder: {xder.similarity_weight: 3000}
    seeds: 5
    tables: *both
    figures: []
    claims: [{method: xder, beats: der_pp}]
    published: [*reproduced]

  seq_tiny_imagenet:
    title: Mammoth's Seq-Tiny-ImageNet
    settings: {<<: *mammoth, dataset: tiny_imagenet, tasks: 10, epochs: 100}
    grid: *replay
    overrides: {agem: {lr: 0.01}}
    cells:
      - {where: {method: er_joined, buffer: [200, 5120]}, settings: {lr: 0.1}}
      - {where: {method: der_pp, buffer: 200}, settings: {der_pp.alpha: 0.1, der_pp.beta: 1}}
      - {where: {method: der_pp, buffer: 500}, settings: {der_pp.alpha: 0.2, der_pp.beta: 0.5}}
      - {where: {method: der_pp, buffer: 5120}, settings: {der_pp.alpha: 0.1, der_pp.beta: 0.5}}
    seeds: 5
    tables: *both
    figures: []
    claims: *claims
    published: [*readme]

  pycil_cifar100_b10:
    title: PyCIL's CIFAR-100, in ten tasks of 10 classes
    settings:
      {dataset: cifar100, tasks: 10, class_order: 1993, backbone: resnet32, normalize: dataset,
       augment: true, buffer: 2000, epochs: 170, batch_size: 128, lr: 0.1, momentum: 0.9,
       weight_decay: 2e-4, lr_milestones: [80, 120], task_checkpoints: false, anytime: none}
    grid: {method: [pycil_icarl, bic, der]}
    overrides: {bic: {lr_milestones: [60, 100, 140]}, der: {lr_milestones: [80, 120, 150]}}
    seeds: 3
    tables: [{columns: [], metrics: [final_acc_per_image, incremental_acc_per_image, memory_mb]}]
    figures: [{kind: incremental}]
    published: [{source: pycil, table: PyCIL README figure}]

  pycil_cifar100_b50:
    extends: pycil_cifar100_b10
    title: PyCIL's CIFAR-100, with 50 classes and then five tasks of 10
    settings: {tasks: 6, first_classes: 50}
