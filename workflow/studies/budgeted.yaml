# Zhang et al., "Continual Learning on a Diet", ICLR 2024. Its datasets need a local copy;
# diet_cifar100 keeps its ratios on data that anyone can download.

variants:
  diet_joint: {method: diet_two_stage, scenario: mixed, label: Joint bound}
  # The three switches. With none on, DietCL is diet_er.
  diet_m: {method: dietcl, dietcl.balanced: false, dietcl.alpha: 0, label: Mask}
  diet_b: {method: dietcl, dietcl.masked: false, dietcl.alpha: 0, label: Balanced buffer}
  diet_r: {method: dietcl, dietcl.masked: false, dietcl.balanced: false, label: Reconstruction}
  diet_mb: {method: dietcl, dietcl.alpha: 0, label: "Mask, balanced buffer"}
  diet_mr: {method: dietcl, dietcl.balanced: false, label: "Mask, reconstruction"}
  diet_br: {method: dietcl, dietcl.masked: false, label: "Balanced buffer, reconstruction"}

studies:
  diet_main:  # Tables 1 and 5
    title: Sparse labels on a compute budget
    settings: &paper
      {class_order: shuffled,
       backbone: facebook/vit-mae-base, input_size: 224, center_crop: 0.875, crop_padding: 0,
       crop_area: 0.08, unlabelled_crop_area: 0.2, batch_size: 1024, lr: 4e-4, budget.mixing: true,
       budget.micro_batch: 256, label_rate: 0.01, budget_steps: 500}
    grid:
      dataset: [imagenet_10k, cloc, cglm]
      method: &all [diet_joint, diet_finetune, diet_ewc, diet_gdumb, diet_two_stage, diet_er_uniform,
                    diet_er, diet_er_ace, cassle, dietcl]
    cells:
      - {where: {dataset: cloc}, settings: {scenario: timed, label_rate: 0.005, budget_steps: 1000}}
      - {where: {dataset: cglm}, settings: {scenario: timed, label_rate: 0.05, budget_steps: 600}}
      - {where: {dataset: [cloc, cglm]}, settings: {budget.whole_head: true}}
      - {where: {method: cassle}, settings: {budget.micro_batch: 128}}  # each image has two views
      - {where: {method: diet_joint}, settings: {scenario: mixed, budget_steps: 10000}}
      - {where: {method: diet_joint, dataset: cloc}, settings: {budget_steps: 20000}}
      - {where: {method: diet_joint, dataset: cglm}, settings: {budget_steps: 12000}}
    seeds: 3
    tables:
      - {where: {dataset: imagenet_10k}, columns: [], metrics: [final_acc, incremental_acc]}
      - name: timed
        where: {dataset: [cloc, cglm]}
        columns: [dataset]
        metrics: [final_acc_per_image, incremental_acc_per_image]
    figures: [{kind: incremental}]
    claims: &claims [{method: dietcl, beats: diet_er}, {method: diet_er, beats: diet_er_uniform}]
    published: [{source: budgeted, table: DietCL Table 1}, {source: budgeted, table: DietCL Table 5}]

  diet_components:  # Table 2
    title: The parts of DietCL, on ImageNet10k
    settings: &imagenet {<<: *paper, dataset: imagenet_10k}
    grid: {method: [diet_er, diet_m, diet_b, diet_r, diet_mb, diet_mr, diet_br, dietcl]}
    seeds: 3
    tables: &plain [{columns: [], metrics: [final_acc, incremental_acc, learning_acc]}]
    figures: []
    claims:
      - {method: diet_m, beats: diet_er}
      - {method: diet_mb, beats: diet_m}
      - {method: dietcl, beats: diet_mb}
      - {method: diet_br, beats: diet_b}
    published: [{source: budgeted, table: DietCL Table 2}, &replies {source: budgeted, table: DietCL review replies}]

  diet_sweep:  # what the sweeps below share
    title: DietCL and replay, on ImageNet10k
    settings: *imagenet
    grid: {method: [diet_er, dietcl]}
    seeds: 3
    tables: *plain
    figures: []

  diet_budgets:
    extends: diet_sweep
    title: The budget, on ImageNet10k
    grid: {budget_steps: [100, 500, 1500, 2500]}
    figures: [{kind: sweep, x: budget_steps}]
    claims: [{axis: budget_steps, method: 500, beats: 2500}]

  diet_label_rates:
    extends: diet_sweep
    title: The share of labels, on ImageNet10k
    grid: {label_rate: [0.005, 0.01, 0.05, 0.1]}
    figures: [{kind: sweep, x: label_rate}]
    published: [*replies]

  diet_lengths:
    extends: diet_sweep
    title: The number of tasks at a fixed total budget, on ImageNet10k
    grid: {tasks: [10, 20, 50, 100]}
    cells:
      - {where: {tasks: 10}, settings: {budget_steps: 1000, dietcl.threshold: 800}}
      - {where: {tasks: 50}, settings: {budget_steps: 200, dietcl.threshold: 160}}
      - {where: {tasks: 100}, settings: {budget_steps: 100, dietcl.threshold: 80}}
    figures: [{kind: sweep, x: tasks}]
    published: [*replies, {source: budgeted, table: DietCL section 5.4}]

  diet_orders:
    extends: diet_sweep
    title: Two more class orders, on ImageNet10k
    grid: {method: [dietcl], class_order: [1, 2]}
    published: [*replies]

  diet_threshold:  # Table 6
    extends: diet_sweep
    title: DietCL's threshold, on the first three tasks of ImageNet10k
    settings: {stop_after_task: 3, split: validation}
    grid: {method: [dietcl], dietcl.threshold: [300, 350, 400, 450]}
    published: [{source: budgeted, table: DietCL Table 6}]

  diet_cifar100:  # in no paper
    title: CIFAR-100 with five labels per class, on a budget of 40 steps per task
    settings: {dataset: cifar100, class_order: shuffled, label_rate: 0.01, pretrain_dataset: cifar10, dietcl.threshold: 32}
    grid: {method: *all}
    overrides: {diet_joint: {budget_steps: 800}}
    search: {grid: {lr: [1e-3, 3e-4, 3e-3], dietcl.alpha: [1, 10, 50]}, seeds: 1}
    seeds: 10
    tables: [{columns: [], metrics: [final_acc, incremental_acc, learning_acc, budget_used, tflops]}]
    figures: [{kind: incremental}]
    claims: *claims
