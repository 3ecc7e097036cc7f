# The project's evidence: what two cores can run on the real data. The suite `cpu` lists only
# studies whose records are all committed; `cpu_pending` lists those that are yet to be run.

studies:
  cpu_cifar10:
    title: Split CIFAR-10, 200 buffer slots
    settings: {dataset: cifar10, buffer: 200}
    grid: {method: [iid, er, er_cosine, er_ace, er_aml, der_pp, icarl, mir, ss_il]}
    overrides: {iid: {anytime: none}, er: {seeds: 5}, er_cosine: {seeds: 4}, er_ace: {seeds: 5}}
    seeds: 3
    tables: [{columns: [], metrics: [anytime_acc, final_acc, forgetting, tflops, memory_mb]}]
    figures: [{kind: anytime}]
    claims:
      - {method: er_ace, beats: er}
      - {method: er_ace, beats: er, metric: anytime_acc}
      - {method: er_aml, beats: er}
      - {method: er_aml, beats: er, metric: anytime_acc}
      - {method: er_ace, beats: er_cosine}
    published: [{source: online-replay, table: ER-ACE Table 1}]

  cpu_anytime:
    title: Sampled and exact anytime accuracy of one ER-ACE run
    settings: {dataset: cifar10, method: er_ace}
    grid: {anytime: [sampled, exact]}
    tables: [{columns: [], metrics: [anytime_acc, final_acc]}]
    figures: [{kind: task_switch, where: {anytime: exact}}]

  cpu_cifar10_all: {extends: cpu_cifar10}  # another name for it

  cpu_table1:  # the further cells of cpu_table1_whole that have been run
    title: Split CIFAR-10, other buffers and augmentation
    settings: {dataset: cifar10}
    grid:
      method: [iid_pp, der_pp, er, icarl, mir, ss_il, er_ace, er_aml]
      buffer: [50, 200, 1000]
      augment: [false, true]
    exclude:
      - {buffer: 200, augment: false}
      - {method: iid_pp, augment: true}
      - {method: der_pp, augment: false}
      - {method: der_pp, buffer: 200}
      - {method: er_aml, augment: true}
      - {method: mir, augment: true}
      - {method: mir, buffer: 50}
    overrides: {iid_pp: {anytime: none}}
    seeds: 3
    figures: []
    claims: [{method: er_ace, beats: er}]
    published: [{source: online-replay, table: ER-ACE Table 1}]

  cpu_table1_whole:
    extends: online_cifar10
    seeds: 3
    published: [{source: online-replay, table: ER-ACE Table 1}]

  cpu_table2:
    extends: online_20_tasks
    title: Split CIFAR-100, 10,000 buffer slots
    grid: {dataset: [cifar100], method: [iid, iid_pp, der_pp, er, mir, ss_il, er_ace, er_aml]}
    search:
      methods: {iid: &both {augment: [false, true]}, er: *both, er_ace: *both}
      seeds: 1
    seeds: 3
    figures: []
    claims: [{method: er_ace, beats: er}, {method: er_ace, beats: er, metric: anytime_acc}]
    published: [{source: online-replay, table: ER-ACE Table 2}]

  cpu_blurry:
    extends: online_blurry
    settings: {anytime: none}
    grid: {method: [er, der_pp, er_aml, er_ace], buffer: [200, 1000], augment: [true]}
    exclude: [{method: [der_pp, er_aml], buffer: 1000}]
    seeds: 3
    tables: [{metrics: [final_acc]}]
    figures: []

  cpu_blur_levels:  # level 2 is the default, so these are runs of cpu_blurry
    extends: online_blur_levels
    title: Blurry CIFAR-10, against the paper's appendix
    settings: {anytime: none}
    grid: {method: [er, der_pp, er_aml, er_ace], blurry.level: [2]}
    seeds: 3
    tables: [{columns: [blurry.level], metrics: [final_acc]}]
    figures: []
    claims: []

  cpu_limited:
    extends: online_limited
    settings: {anytime: none}
    seeds: 3
    tables: [{columns: [later_fraction], metrics: [final_acc]}]
    figures: []

  cpu_limited_plain:  # the paper does not say whether it augments
    extends: cpu_limited
    title: Little data after the first task, without augmentation
    settings: {augment: false}
    grid: {method: [er, er_ace], later_fraction: [0.1]}
    claims: []
    published: []

  cpu_limited_first:  # the authors' released code cuts every task
    extends: cpu_limited_plain
    title: A tenth of every task's data, the first included
    settings: {augment: true, train_per_class: 500}
    grid: {later_fraction: [1]}
    tables: [{columns: [], metrics: [final_acc]}]

  cpu_drift:
    extends: online_drift
    grid: {method: [er, er_aml]}
    seeds: 1
    claims: []
    published: []

  cpu_cares:
    extends: cares_cifar100
    title: Task-incremental CIFAR-100, 100 slots, with a ResNet-18 encoder
    settings: {encoder: timm/resnet18.a1_in1k, encoder_size: 128, encoder_resize: pytorch}
    grid: {method: [uniform, uniform_tuned, class_balanced, cares]}
    include:
      - {method: kmeans, imbalance: 0.1}
      - {method: herding, imbalance: 0.1}
      - {method: gcr, imbalance: 0.1}
      - {method: ocs, imbalance: 0.1}
      - {method: bcsr, imbalance: 0.1}
    overrides: {ocs: {ocs.exact: false}}

  cpu_cares_imbalanced:
    title: Task-incremental CIFAR-100, imbalanced, 100 slots, with a ResNet-18 encoder
    settings:
      {dataset: cifar100, imbalance: 0.1, encoder: timm/resnet18.a1_in1k, encoder_size: 128, encoder_resize: pytorch}
    grid: {method: [uniform, uniform_tuned, kmeans, herding, gcr, ocs_approximate, class_balanced, cares]}
    seeds: 3
    tables:
      - {columns: [], metrics: [final_acc, forgetting_signed, run_seconds, selection_seconds, encoder_seconds]}
    figures: [{kind: kept_classes}]
    claims:
      - {method: cares, beats: uniform}
      - {method: cares, beats: uniform_tuned}
      - {method: cares, beats: class_balanced}
    published: [{source: exemplar-selection, table: CARES Table 1}]

  cpu_cares_conditions:
    extends: cpu_cares_imbalanced
    title: Task-incremental CIFAR-100, balanced or noisy, 100 slots, with a ResNet-18 encoder
    settings: {imbalance: 1}
    grid: {method: [uniform, uniform_tuned, class_balanced, cares], label_noise: [0, 0.2]}
    tables: [{columns: [label_noise], metrics: [final_acc, forgetting_signed]}]
    figures: [{kind: bars, name: mislabelled, x: dataset, metrics: [mislabelled], where: {label_noise: 0.2}}]

  cpu_cares_readings:
    extends: cpu_cares_imbalanced
    title: Other ways to train with CARES, on imbalanced CIFAR-100
    grid: {method: [uniform, class_balanced_untuned, cares_untuned, cares_full_batch]}
    tables: [{columns: [], metrics: [final_acc, forgetting_signed]}]
    figures: []
    claims:
      - {method: cares_untuned, beats: uniform}
      - {method: cares_untuned, beats: class_balanced_untuned}
      - {method: cares_full_batch, beats: uniform}
    published: []

  cpu_cares_learner:  # tuned with random exemplars, so that the choice favours no clever selector
    extends: cpu_cares_imbalanced
    title: How to train on imbalanced CIFAR-100, chosen on validation data
    grid: {method: [class_balanced_searched]}
    search:
      grid: {task_replay.samples: [10, 50], lr: [0.02, 0.15], task_replay.weight: [0.1, 5]}
      seeds: 1
    tables: [{columns: [], metrics: [final_acc, learning_acc]}]
    figures: []
    claims: []
    published: []

  cpu_cares_whole:  # on the winner of cpu_cares_learner
    extends: cpu_cares_imbalanced
    title: CARES and random choices on one learner, on imbalanced CIFAR-100
    grid: {method: [uniform_whole, class_balanced_whole, cares_whole]}
    overrides: {uniform_whole: {seeds: 3}}
    seeds: 10
    tables: [{columns: [], metrics: [final_acc, learning_acc, forgetting_signed]}]
    figures: []
    claims: [{method: cares_whole, beats: all}]
    published: []

  cpu_cares_inception:
    title: CARES with its own encoder, Inception-V3, on imbalanced CIFAR-100
    settings: &inception
      {dataset: cifar100, imbalance: 0.1, encoder: timm/inception_v3.tv_in1k, encoder_precision: bf16,
       encoder_resize: pytorch}
    grid: {method: [class_balanced, cares, class_balanced_whole, cares_whole]}
    overrides: {class_balanced_whole: {seeds: 10}, cares_whole: {seeds: 10}}
    seeds: 3
    tables: &accuracy_kept [{columns: [], metrics: [final_acc, forgetting_signed]}]
    figures: []
    claims: [{method: cares, beats: class_balanced}, {method: cares_whole, beats: class_balanced_whole}]

  cpu_cares_parts:  # the paper's Table 6, on the winner of cpu_cares_learner
    title: The parts of CARES, on whole batches of imbalanced CIFAR-100
    settings: *inception
    grid: {method: [class_balanced_whole, cares_global_whole, cares_global_density_whole,
                    cares_no_density_whole, cares_whole]}
    seeds: 3
    tables: *accuracy_kept
    figures: []
    claims:
      - {method: cares_no_density_whole, beats: cares_global_whole}
      - {method: cares_whole, beats: cares_global_density_whole}
      - {method: cares_whole, beats: cares_no_density_whole}

  cpu_cares_tuned:  # two cells of cares_same_learner
    title: CARES and class-balanced random, each tuned on whole batches of imbalanced CIFAR-100
    settings: {<<: *inception, method: task_replay, task_replay.samples: 50, weight_decay: 5e-5}
    grid: {selector: [class_balanced, cares]}
    search: {grid: {lr: [0.15, 0.05, 0.3], task_replay.weight: [0.1, 1]}, seeds: 1}
    seeds: 3
    tables: *accuracy_kept
    figures: []
    claims: [{axis: selector, method: cares, beats: class_balanced}]

  cpu_cares_small:  # a fifth of the protocol, so that a BCSR run takes half an hour
    extends: cpu_cares_imbalanced
    title: Four tasks of CIFAR-100, imbalanced, 20 slots, with a ResNet-18 encoder
    settings: {classes: 20, tasks: 4, buffer: 20}
    grid: {method: [uniform, class_balanced_untuned, cares, cares_untuned, bcsr]}
    figures: []
    claims:
      - {method: cares, beats: bcsr}
      - {method: cares_untuned, beats: bcsr}
      - {method: bcsr, beats: uniform}
    published: []

  cpu_efc:
    title: Exemplar-free learning on 30 classes of CIFAR-100
    settings:
      {dataset: cifar100, classes: 30, train_per_class: 250, tasks: 6, backbone: narrow_resnet10,
       crop_area: 1, epochs: 12, first_task.epochs: 15, first_task.milestones: [10, 13]}
    grid: {method: [feature_distillation, fetril, efc], first_classes: [null, 15]}
    search: {grid: {lr: [3e-4, 1e-4, 1e-3], head_lr: [3e-3, 1e-3, 1e-2]}, metric: final_acc_per_image, seeds: 1}
    seeds: 5
    tables: [{columns: [first_classes], metrics: [final_acc_per_image, incremental_acc_per_image]}]
    figures: [{kind: incremental}]
    claims:
      - &cold {method: efc, beats: fetril, metric: final_acc_per_image, where: {first_classes: null}}
      - {<<: *cold, beats: feature_distillation}
      - {<<: *cold, more_than: {first_classes: 15}}
      - {<<: *cold, beats: feature_distillation, more_than: {first_classes: 15}}

  cpu_efc_control:  # differs from EFC in the feature matrix alone
    extends: cpu_efc
    title: EFC with and without its feature matrix, from a cold start
    settings: {lr: 3e-4, head_lr: 3e-3}  # EFC's winners in cpu_efc
    grid: {method: [efc_distilled, efc], first_classes: [null]}
    search: null
    tables: [{columns: [], metrics: [final_acc_per_image, incremental_acc_per_image]}]
    figures: []
    claims: [{method: efc, beats: efc_distilled, metric: final_acc_per_image}]

  cpu_diet:
    title: CIFAR-100 with 1% of its labels, on 40 steps per task
    settings:
      {dataset: cifar100, class_order: shuffled, backbone: vit_micro, pretrain_dataset: cifar10,
       mae.epochs: 15, dietcl.threshold: 32, label_rate: 0.01}
    grid: {method: [diet_er_uniform, diet_er, dietcl]}
    search: {grid: {lr: [1e-3, 3e-4, 3e-3], dietcl.alpha: [1, 10, 50]}, seeds: 1}
    seeds: 10
    tables: [{columns: [], metrics: [final_acc, incremental_acc]}]
    figures: [{kind: incremental}]
    claims: [{method: dietcl, beats: diet_er}, {method: diet_er, beats: diet_er_uniform}]

  cpu_diet_budgets:
    extends: cpu_diet
    title: The budget, on CIFAR-100 with 1% of its labels
    settings: &swift {precision: bf16, anytime: final}  # to train, a CPU needs AVX-512 BF16
    grid: {budget_steps: [8, 40, 120, 200]}
    cells: [{where: {budget_steps: [8, 120]}, settings: {seeds: 3}}]  # the claims use neither
    search: null
    overrides: &winners  # of cpu_diet's search
      {diet_er_uniform: {lr: 1e-3}, diet_er: {lr: 3e-3}, dietcl: {lr: 3e-3, dietcl.alpha: 10}}
    tables: [{columns: [budget_steps], metrics: [final_acc]}]
    figures: [{kind: sweep, x: budget_steps}]
    claims:
      - {axis: budget_steps, method: 40, beats: 200}
      - {method: dietcl, beats: diet_er, where: {budget_steps: 200}}
      - {method: diet_er, beats: diet_er_uniform, where: {budget_steps: 200}}

  cpu_diet_labels:
    extends: cpu_diet
    title: CIFAR-100 with 5% of its labels, on 40 steps per task
    settings: {<<: *swift, label_rate: 0.05}
    search: null
    overrides: *winners
    seeds: 3
    tables: [{columns: [], metrics: [final_acc]}]
    figures: []

  cpu_arc:
    title: ARC on stored DINOv2 features of CIFAR-100
    settings: &stored
      {dataset: cifar100, tasks: 10, class_order: 1993, train_per_class: 100, test_per_class: 50,
       backbone: features, encoder: facebook/dinov2-small, encoder_size: 84, encoder_resize: pytorch,
       lr: 0.01, buffer: 200}
    grid: {method: &hosts [linear_host, linear_host_full, replay_host], adapter: [none, entropy_head, arc]}
    search: &thresholds
      {grid: {adapter_lr: [1e-5, 1e-4, 1e-3, 1e-2], arc.beta: [0.7, 0.9], arc.gamma: [0.7, 1, 1.5]}, seeds: 1}
    seeds: 5
    tables:
      - {columns: [], metrics: [final_acc, incremental_acc, forgetting_signed]}
      - {name: bias, where: {adapter: none}, columns: [], metrics: [final_acc, within_task_acc, newest_task_errors]}
      - name: detectors
        where: {adapter: arc}
        columns: []
        metrics: [retention_rate, retention_precision, correction_rate, correction_precision]
    figures: [{kind: bars, x: adapter}]
    claims:
      - &gain {axis: adapter, method: arc, beats: none}
      - {<<: *gain, metric: forgetting_signed}
      - {<<: *gain, beats: entropy_head}

  cpu_arc_diagnostic:
    title: ARC's dependence on the order of the test images, each order tuned for itself
    settings: {<<: *stored, adapter: arc}
    grid: {method: *hosts, test_order: [shuffled, class_sorted]}
    search: *thresholds
    seeds: 5
    tables: [{columns: [test_order], metrics: [final_acc]}]
    figures: []
    claims: [{axis: test_order, method: class_sorted, beats: shuffled}]

  cpu_arc_parts:  # one update for each image, as in the paper
    title: ARC's two parts alone, one test image at a time
    settings: {<<: *stored, test_batch_size: 1}
    grid: {method: [replay_host, replay_retention, replay_correction]}
    search:
      methods:
        replay_retention: {adapter_lr: [1e-5, 1e-4, 1e-3, 1e-2], arc.beta: [0.5, 0.7, 0.9]}
        replay_correction: {arc.gamma: [0.7, 1, 1.5, 2, 3, 5]}
      seeds: 1
    seeds: 5
    tables: [{columns: [], metrics: [final_acc, forgetting_signed]}]
    figures: []
    claims: [{method: replay_retention, beats: replay_host}, {method: replay_correction, beats: replay_host}]

  cpu_adapters:
    title: Test-time adapters on ER, on a fifth of Split CIFAR-10
    settings:
      {dataset: cifar10, train_per_class: 1000, test_per_class: 200, method: er, buffer: 200,
       anytime: none, predict_over: seen, task_checkpoints: true}
    grid: {adapter: [none, tent, cotta, arc]}
    search: {grid: {adapter_lr: [1e-5, 1e-4, 1e-3, 1e-2]}, seeds: 1}
    seeds: 3
    tables: [{columns: [adapter], metrics: [final_acc]}]
    figures: []
    claims:
      - {axis: adapter, method: tent, beats: none}
      - {axis: adapter, method: cotta, beats: none}
      - {axis: adapter, method: arc, beats: none}

  cpu_randumb:
    title: RanDumb, on pixels
    settings: {method: randumb}
    grid: {dataset: [cifar10, cifar100], randumb.width: [0, 5000, 25000]}
    seeds: 3
    tables: [{columns: [dataset], metrics: [final_acc, tflops_measured]}]
    figures: []
    published: [{source: modern, table: RanDumb Table 6}, {source: modern, table: RanDumb rerun}]

  cpu_pacs:
    title: PACS at 32 px, a task for each domain
    settings: {dataset: pacs, scenario: domains, buffer: 200, anytime: none, lr: 0.03}
    grid: {method: [finetune, er, er_ace]}
    seeds: 3
    tables: [{columns: [], metrics: [final_acc, learning_acc, forgetting]}]
    figures: []
    claims: [{method: er, beats: finetune}, {method: er_ace, beats: er}]

  cpu_frozen:
    title: Classifiers computed from stored DINOv2 features of CIFAR-100
    settings:
      {dataset: cifar100, tasks: 10, class_order: 1993,
       encoder: facebook/dinov2-small, encoder_size: 84, encoder_normalize: own, encoder_resize: pytorch}
    grid: {method: [simple_cil, slda, lda_oas, ranpac_unprojected, ranpac, fecam]}
    seeds: 3
    tables: [{columns: [], metrics: [final_acc, incremental_acc, tflops_measured, memory_mb]}]
    figures: []

  cpu_modern:  # the methods of modern_cifar10 that have been run
    extends: modern_cifar10
    grid: {method: [er, er_ace, der_pp, pcr, dual_view, rar, scr]}
    claims: [{method: pcr, beats: er_ace}, {method: pcr, beats: der_pp}]

  cpu_rar:  # the cells of modern_rar that have been run
    extends: modern_rar
    grid: {method: [er_nearest_mean, rar, scr_unreviewed]}
    figures: []
    published: [{source: modern, table: RAR Table 1}]

  cpu_modern_short:  # shows only that they learn
    title: Online methods on the first two tasks of CIFAR-10, 500 images a class
    settings:
      {dataset: cifar10, stop_after_task: 2, train_per_class: 500, test_per_class: 250, buffer: 200,
       backbone: reduced_resnet18, anytime: none}
    grid: {method: [er, er_ace, pcr, dual_view, rar, rar_released, scr, gsa, mose, mkd_er, mkd_er_ace, mkd_der_pp]}
    seeds: 1
    tables: [{columns: [], metrics: [final_acc, tflops_measured, memory_mb]}]
    figures: [{kind: frontier}]

  cpu_prompts_short:  # likewise
    title: Prompts, low-rank changes and expanding networks on DINOv2 at 56 px, on ten CIFAR-100 classes of 50 images
    settings:
      {dataset: cifar100, classes: 10, tasks: 2, train_per_class: 50, test_per_class: 30, epochs: 2,
       backbone: facebook/dinov2-small, input_size: 56, normalize: imagenet, augment: false,
       batch_size: 16, task_checkpoints: false}
    grid: {method: [dual_prompt, coda_prompt, inflora, der, memo]}
    overrides: {der: &few {buffer: 50}, memo: *few}
    tables: [{columns: [], metrics: [final_acc, tflops_measured]}]
    figures: []

  cpu_pass_short:  # likewise
    title: PASS on ten CIFAR-100 classes of 250 images
    settings:
      {dataset: cifar100, classes: 10, tasks: 2, train_per_class: 250, backbone: narrow_resnet10, epochs: 8}
    grid: {method: [pass]}
    tables: [{columns: [], metrics: [final_acc, learning_acc, tflops_measured]}]
    figures: []

  cpu_si_blurry:
    title: Si-Blurry on a tenth of CIFAR-10
    settings: {dataset: cifar10, scenario: si_blurry, train_per_class: 500, test_per_class: 250, anytime: none}
    grid: {method: [finetune, er, er_ace]}
    tables: [{columns: [], metrics: [final_acc]}]
    figures: []
