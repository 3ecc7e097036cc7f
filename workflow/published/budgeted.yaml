# How to read budgeted.csv. online-replay.yaml explains the keys.
title: DietCL
citation: >-
  Zhang, Mohamed, Ghanem, Torr, Bibi and Elhoseiny, "Continual Learning on a Diet", ICLR 2024,
  arXiv 2404.12766, and the authors' replies to its reviews.

datasets: {ImageNet10k: imagenet_10k, CLOC: cloc, CGLM: cglm}

# The authors pool the images of CLOC and CGLM, and take the mean over ImageNet10k's tasks.
metrics: {A_T: final_acc, A_inc: incremental_acc}

methods:
  DietCL: {method: dietcl}
  ER balanced: {method: diet_er}
  ER uniform: {method: diet_er_uniform}
  ER-ACE: {method: diet_er_ace}
  GDumb: {method: diet_gdumb}
  CaSSLe: {method: cassle}
  EWC: {method: diet_ewc}
  Joint bound: {method: diet_two_stage, scenario: mixed}
  ER balanced + L_m: {method: dietcl, dietcl.balanced: false, dietcl.alpha: 0}
  ER balanced + balanced buffer: {method: dietcl, dietcl.masked: false, dietcl.alpha: 0}
  ER balanced + balanced buffer + L_m: {method: dietcl, dietcl.alpha: 0}
  ER balanced + balanced buffer + L_r: {method: dietcl, dietcl.masked: false}
  ER balanced + balanced buffer + L_m + L_r: {method: dietcl}

settings:
  20 tasks; 1% labels; 500 steps: &base
    {class_order: shuffled,
     backbone: facebook/vit-mae-base, input_size: 224, center_crop: 0.875, crop_padding: 0,
     crop_area: 0.08, unlabelled_crop_area: 0.2, batch_size: 1024, lr: 4e-4, budget.mixing: true,
     budget.micro_batch: 256, label_rate: 0.01, budget_steps: 500,
     for: {diet_two_stage: {budget_steps: 10000}}}
  20 tasks; 0.5% labels; 1000 steps:
    {<<: *base, scenario: timed, budget.whole_head: true, label_rate: 0.005, budget_steps: 1000,
     metrics: &pooled {A_T: final_acc_per_image, A_inc: incremental_acc_per_image},
     for: {diet_two_stage: {scenario: mixed, budget_steps: 20000}}}
  20 tasks; 5% labels; 600 steps:
    {<<: *base, scenario: timed, budget.whole_head: true, label_rate: 0.05, budget_steps: 600,
     metrics: *pooled,
     for: {diet_two_stage: {scenario: mixed, budget_steps: 12000}}}
  20 tasks; 1% labels; 500 steps; class order 1: {<<: *base, class_order: 1}
  20 tasks; 1% labels; 500 steps; class order 2: {<<: *base, class_order: 2}
  20 tasks; 0.5% labels; 500 steps: {<<: *base, label_rate: 0.005}
  20 tasks; 5% labels; 500 steps: {<<: *base, label_rate: 0.05}
  10 tasks; 1% labels; 1000 steps: {<<: *base, tasks: 10, budget_steps: 1000, dietcl.threshold: 800}
  50 tasks; 1% labels; 200 steps: {<<: *base, tasks: 50, budget_steps: 200, dietcl.threshold: 160}
  100 tasks; 1% labels; 100 steps: {<<: *base, tasks: 100, budget_steps: 100, dietcl.threshold: 80}

identity:
  [method, scenario, tasks, label_rate, budget_steps, class_order, dietcl.alpha, dietcl.masked,
   dietcl.balanced]
tuned: [dietcl.threshold, budget.micro_batch]
layouts: {imagenet_10k: folder, cloc: csv, cglm: csv}

caveats:
  - when: {table: DietCL}
    reason: >-
      the paper's MAE was trained on standardised patches, and facebook/vit-mae-base on raw pixels
  - when: {table: DietCL Table 6}
    reason: its budget and the numbering of its tasks are not stated
  - when: {metric: gpu_hours}
    reason: timed on other hardware
  - when: {setting: class order}
    reason: the paper's class orders are not given
  - when: {method: ER-ACE}
    reason: the paper's also changes the head
  - when: {method: CaSSLe}
    reason: the paper gives only its loss and the ratio of its stages, and its code has no CaSSLe
