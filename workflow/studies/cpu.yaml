# The evidence that two cores can make on the real data; full-scale.yaml has the rest. The suite `cpu`
# lists only studies whose records are all committed, and `cpu_pending` those that are yet to be run.

studies:
  cpu_cifar10:
    title: Split CIFAR-10, buffer of 200
    group: ER-ACE
    note: >-
      This is the whole of Split CIFAR-10 at the authors' learning rates. ER and ER-ACE differ in their head
      as well as their loss, so we added ER with the cosine head as a control. The head alone gives about
      two fifths of ER-ACE's lead.

      ER's final accuracy is lower than the paper's, whose figure looks high for the released code. That
      code, run twice on this data, gave 21.4 and 23.9 for ER, and 43.8 and 40.5 for ER-ACE; the authors'
      released search has 24.6 for ER. The flagged anytime accuracies are within the paper's printed
      spreads, and are flagged only if we assume that its seeds vary as little as ours.
    settings: {dataset: cifar10, buffer: 200}
    grid: {method: [iid, er, er_cosine, er_ace, er_aml, der_pp, icarl, mir, ss_il]}
    overrides: {iid: {anytime: none}, er: {seeds: 5}, er_cosine: {seeds: 4}, er_ace: {seeds: 5}}
    seeds: 3
    tables: [{columns: [], metrics: [anytime_acc, final_acc, forgetting, tflops, memory_mb]}]
    figures:
      - {kind: anytime,
         caption: "After ER-ACE's Appendix L: anytime accuracy with a buffer of 200, without augmentation."}
    claims:
      - {method: er_ace, beats: er}
      - {method: er_ace, beats: er, metric: anytime_acc}
      - {method: er_aml, beats: er}
      - {method: er_aml, beats: er, metric: anytime_acc}
      - {method: er_ace, beats: er_cosine}
    published: [{source: online-replay, table: ER-ACE Table 1}]

  cpu_anytime:
    title: Sampled and exact anytime accuracy of one ER-ACE run
    group: ER-ACE
    note: >-
      The two runs end with the same weights, and differ only in how much of the test set each point scores.
    settings: {dataset: cifar10, method: er_ace}
    grid: {anytime: [sampled, exact]}
    tables: [{columns: [], metrics: [anytime_acc, final_acc]}]
    figures: [{kind: task_switch, where: {anytime: exact}}]

  cpu_cifar10_all: {extends: cpu_cifar10}  # another name for it

  cpu_table1:  # the cells of cpu_table1_whole that have been run
    title: Split CIFAR-10, by buffer size and augmentation
    group: ER-ACE
    note: >-
      Augmentation removes most of ER-ACE's lead, as it does in the paper. We found no fault behind any
      miss: step by step these methods equal the authors', the learning rates are those that their code
      looks up, and our augmentation draws the same 162 crops and mirrors. Chance alone would flag two or
      three cells.

      Augmented ER-ACE with a buffer of 1,000 is lower. Our three seeds lie unusually close together, and with the
      paper's deviation the gap would be within noise; but the authors' search has 55.0 there, which is
      higher still.

      The authors' search did not cover a buffer of 50, so we cannot confirm their rate for augmented ER, nor
      their α for DER++. We follow their code, which gives 0.25; the smallest buffer that they searched
      prefers 0.75, which we have not tried.

      Augmented SS-IL with a buffer of 1,000 is lower. The authors' search has 45.8 ± 1.0 for it, and 34.5 ± 0.7
      with a buffer of 200. Ours are within noise of those, and the published figures are above them. Distillation
      does not explain it, since in that search it costs 2 to 5 points.

      MIR's anytime accuracy with a buffer of 1,000 is lower, though its final accuracy agrees. The second and
      third tasks score under 5% as they end, where ER's score about 70%, and are learned only later, from
      the buffer. Scoring every 100 steps adds only about a point.

      Some costs cannot be compared. SS-IL's include a teacher that the authors' chosen setting lacks, and
      ER-AML's compute is for pairs drawn from the batch first, which their code leaves off.
    settings: {dataset: cifar10}
    grid:
      method: [iid, iid_pp, der_pp, er, icarl, mir, ss_il, er_ace, er_aml]
      buffer: [50, 200, 1000]
      augment: [false, true]
    exclude:
      - {method: [iid, iid_pp], augment: true}
      - {method: der_pp, augment: false}
      - {method: mir, augment: true}
    overrides: {iid: {anytime: none}, iid_pp: {anytime: none}}
    seeds: 3
    cells: [{where: {method: [er, er_ace], buffer: 200, augment: false}, settings: {seeds: 5}}]  # as in cpu_cifar10
    figures:
      - {kind: anytime, caption: "After ER-ACE's Appendix L: anytime accuracy with each buffer."}
    claims: [{method: er_ace, beats: er}]
    published: [{source: online-replay, table: ER-ACE Table 1}]

  cpu_table1_whole:
    extends: online_cifar10
    seeds: 3
    published: [{source: online-replay, table: ER-ACE Table 1}]

  cpu_table2:
    extends: online_20_tasks
    title: Split CIFAR-100, buffer of 10,000
    group: ER-ACE
    note: >-
      The paper reports the better of with and without augmentation. For iid, ER and ER-ACE we chose that on
      validation data, with one seed; for the rest we took it from the authors' released search.

      iid++ is higher, and so is the authors' code: one run of it on this data gave 32.2. Every anytime
      accuracy is below the paper's, probably because of how often the model is scored. We score every 10
      steps, as the paper says; keeping every 100th and the task ends cuts the mean gap to 0.4, and SS-IL's
      to 1.5.

      ER-AML's compute is higher. The authors' own sampler and counter come to 31.3 on this stream, or 30.2
      when told the task, so their code does not give the published figure either. DER++'s published memory
      leaves out its stored logits.
    grid: {dataset: [cifar100], method: [iid, iid_pp, der_pp, er, mir, ss_il, er_ace, er_aml]}
    search:
      methods: {iid: &both {augment: [false, true]}, er: *both, er_ace: *both}
      seeds: 1
    seeds: 3
    figures:
      - {kind: anytime, caption: "After ER-ACE's Appendix L: anytime accuracy on CIFAR-100."}
    claims: [{method: er_ace, beats: er}, {method: er_ace, beats: er, metric: anytime_acc}]
    published: [{source: online-replay, table: ER-ACE Table 2}]

  cpu_blurry:
    extends: online_blurry
    group: ER-ACE
    note: >-
      The paper does not say whether it augments here. We ran it augmented only, at the rates of the split
      stream.
    settings: {anytime: none}
    grid: {method: [er, der_pp, er_aml, er_ace], buffer: [200, 1000], augment: [true]}
    exclude: [{method: [der_pp, er_aml], buffer: 1000}]
    seeds: 3
    tables: [{metrics: [final_acc]}]
    figures: []

  cpu_blur_levels:  # level 2 is the default, so these are runs of cpu_blurry
    extends: online_blur_levels
    title: Blurry CIFAR-10, against the paper's appendix
    group: ER-ACE
    note: >-
      These are the same runs as above. The paper's Appendix J gives this case again, with figures that
      differ from its Table 3's by up to 8.3 points.
    settings: {anytime: none}
    grid: {method: [er, der_pp, er_aml, er_ace], blurry.level: [2]}
    seeds: 3
    tables: [{columns: [blurry.level], metrics: [final_acc]}]
    figures: []
    claims: []

  cpu_limited:
    extends: online_limited
    group: ER-ACE
    note: >-
      This table is not reproduced: ours are above the paper's in 19 of 20 cells, and we have not found why.
      The authors released no script for it, and do not say whether they augment. The verdicts stay with the
      reading that we fixed before the runs.

      Their code also lands above the paper. Made to spare the first task, it gave 23.6, 23.8 and 21.7 for
      ER-ACE at 5% with our settings, about halfway between the paper's figure and ours. That points to
      settings which the paper does not state, but does not rule out a smaller difference between the two
      programs. The next two studies try other readings.
    settings: {anytime: none}
    seeds: 3
    tables: [{columns: [later_fraction], metrics: [final_acc]}]

  cpu_limited_plain:  # the paper does not say whether it augments
    extends: cpu_limited
    title: Little data after the first task, without augmentation
    group: ER-ACE
    note: >-
      Leaving out augmentation may explain ER's gap, but not ER-ACE's.
    settings: {augment: false}
    grid: {method: [er, er_ace], later_fraction: [0.1]}
    figures: []
    claims: []
    published: []

  cpu_limited_first:  # the authors' released code cuts every task
    extends: cpu_limited_plain
    title: A tenth of every task's data, the first included
    group: ER-ACE
    note: >-
      The authors' released code cuts the first task too, though the paper says that it keeps that whole.
      Doing so about halves both gaps, which is within noise.
    settings: {augment: true, train_per_class: 500}
    grid: {later_fraction: [1]}
    tables: [{columns: [], metrics: [final_acc]}]

  cpu_task_switch:  # runs of cpu_cifar10 and cpu_table1
    extends: online_task_switch
    group: ER-ACE
    settings: {anytime: sampled}
    seeds: 3
    figures:
      - {kind: anytime, smooth: 1,
         caption: "After ER-ACE's Figure 1, without its curves for task 1: accuracy at task switches."}

  cpu_drift:
    extends: online_drift
    group: ER-ACE
    note: >-
      As in the paper's Figure 2, ER's old features jump when a task begins, and ER-AML's do not. This is
      one seed, and over a whole task ER-AML drifts less only in task 2. ER's drift there is five times that
      of the paper's Table 5, which does not state its buffer and probably comes from earlier code, so we
      give no verdict.
    grid: {method: [er, er_aml]}
    seeds: 1
    claims: []
    published: []

  cpu_cares:
    extends: cares_cifar100
    title: Task-incremental CIFAR-100, buffer of 100, with a ResNet-18 encoder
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
    title: Task-incremental CIFAR-100, imbalanced, buffer of 100, with a ResNet-18 encoder
    group: CARES
    note: >-
      The optimiser matters more than the selector, as the two rows for uniform show. The baselines train at
      a rate of 0.15. CARES's optimiser has the rate of the paper's sweep on balanced data, 0.02; the paper
      tunes it for each condition, and these runs do not.

      Most of the shortfall comes from how the model is trained. These runs train on 10 of each 50 arriving
      images, as BCSR does, and a task's accuracy just after it is learned is then already below the
      published final figure. That figure gets no verdict, since our summary of the paper gives it for two
      different cells.

      Do not read the OCS row as the published method's. Its authors train on 10 of each 20 images, and on
      random ones for about half the steps; and our approximate gradients chose about 6 of the same 10
      images as theirs. The times are from an Ice Lake core beside another run, but two of OCS's are from a
      faster Zen 4.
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
    title: Task-incremental CIFAR-100, balanced or noisy, buffer of 100, with a ResNet-18 encoder
    group: CARES
    note: >-
      CARES keeps far fewer wrong labels, but gains no accuracy by that, probably because this protocol
      gives replay little weight.
    settings: {imbalance: 1}
    grid: {method: [uniform, uniform_tuned, class_balanced, cares], label_noise: [0, 0.2]}
    tables: [{columns: [label_noise], metrics: [final_acc, forgetting_signed]}]
    figures: [{kind: bars, name: mislabelled, x: dataset, metrics: [mislabelled], where: {label_noise: 0.2}}]

  cpu_cares_readings:
    extends: cpu_cares_imbalanced
    title: Other ways to train with CARES, on imbalanced CIFAR-100
    group: CARES
    note: >-
      These readings were chosen after seeing the first results. At the baselines' rate CARES beats uniform,
      but at neither rate is it shown to beat a class-balanced random choice. With one exemplar per class at the
      end, coverage has little to decide.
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
    group: CARES
    note: >-
      Our summary of the paper does not say how many images of a batch are trained on. After seeing the
      first results, we tried eight readings on validation data, with random exemplars so that the choice
      could not favour CARES.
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
    group: CARES
    note: >-
      On the best learner, CARES comes within 2 points of its published accuracy, but is not shown to beat a
      class-balanced random choice. Even uniform now passes the 47.30 published for BCSR, so much of the
      paper's lead may come from its learner. We have not run BCSR on this learner.
    grid: {method: [uniform_whole, class_balanced_whole, cares_whole]}
    overrides: {uniform_whole: {seeds: 3}}
    seeds: 10
    tables: [{columns: [], metrics: [final_acc, learning_acc, forgetting_signed]}]
    figures: []
    claims: [{method: cares_whole, beats: all}]
    published: []

  cpu_cares_inception:
    title: CARES with its own encoder, Inception-V3, on imbalanced CIFAR-100
    group: CARES
    note: >-
      The encoder does not explain the shortfall: on either learner, CARES's mean is within 0.3 points of
      its mean with ResNet-18. The features are in bf16; on 22 images, each had a cosine of at least 0.98
      with its fp32 vector.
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
    group: CARES
    note: >-
      This follows the paper's Table 6, whose figures we do not have. As it says, choosing class by class is ahead of
      both global variants, but at three seeds no lead is shown once the three tests are allowed for. Without
      density, coverage does no better than a class-balanced random choice. The features of the three ablated rows
      were made on a GPU, and CARES's own on a CPU.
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
    group: CARES
    note: >-
      Tuning takes both selectors past the published 54.88, and adds far more than the choice between them.
      Both winners are at the edge of the grid, so a wider search may add more.
    settings: {<<: *inception, method: task_replay, task_replay.samples: 50, weight_decay: 5e-5}
    grid: {selector: [class_balanced, cares]}
    search: {grid: {lr: [0.15, 0.05, 0.3], task_replay.weight: [0.1, 1]}, seeds: 1}
    seeds: 3
    tables: *accuracy_kept
    figures: []
    claims: [{axis: selector, method: cares, beats: class_balanced}]

  cpu_cares_small:  # a fifth of the protocol, so that a BCSR run takes half an hour
    extends: cpu_cares_imbalanced
    title: Four tasks of CIFAR-100, imbalanced, buffer of 20, with a ResNet-18 encoder
    group: CARES
    note: >-
      CARES is behind BCSR on every seed. It runs about 80 times as fast, or three times as fast if one run
      bears the encoder's whole pass. This does not test the paper's claim, which is for 20 tasks: a short
      stream leaves less to forget, and BCSR also chooses what it trains on.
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
    group: EFC
    note: >-
      This study is too small to compare with the paper's figures, and EFC's lead of 1.1 points over FeTrIL from a
      cold start is not established. The size of the problem is the likely cause:
      with the same network, passes and rates on all of CIFAR-100, there is a clear lead.

      Three of the four winning pairs of rates lie at the edge of their grid, and FeTrIL had only its
      default.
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
    group: EFC
    note: >-
      Feature distillation differs from EFC in three things, and this control in one: it holds all features
      alike. It has EFC's rates, and was not tuned for itself. At each seed, both rows start from the same first task.
    settings: {lr: 3e-4, head_lr: 3e-3}  # EFC's winners in cpu_efc
    grid: {method: [efc_distilled, efc], first_classes: [null]}
    search: null
    tables: [{columns: [], metrics: [final_acc_per_image, incremental_acc_per_image]}]
    figures: []
    claims: [{method: efc, beats: efc_distilled, metric: final_acc_per_image}]

  cpu_efc_whole:
    extends: cpu_efc
    title: Exemplar-free learning on all of CIFAR-100, with a narrow network
    group: EFC
    note: >-
      This is the paper's data and tasks, on a network and a schedule that a CPU can afford, so the accuracies are not
      comparable with the paper's. EFC beats both baselines. The rates of EFC and feature distillation are their winners in the
      study on 30 classes, and were not tuned again. FeTrIL has its default.
    settings: {classes: null, train_per_class: null, tasks: 10}
    grid: {first_classes: [null]}
    overrides:  # their winners in cpu_efc
      efc: {lr: 3e-4, head_lr: 3e-3}
      feature_distillation: {lr: 1e-4, head_lr: 1e-2}
    search: null
    seeds: 3
    tables: [{columns: [], metrics: [final_acc_per_image, incremental_acc_per_image]}]
    claims: [{method: efc, beats: all, metric: final_acc_per_image}]

  cpu_fetril_rotation:
    extends: cpu_efc_whole
    title: FeTrIL on a narrow network, with and without self-rotation in the first task
    note: >-
      Self-rotation is worth about as much to FeTrIL here as ours is above its published figure at the paper's scale.
      FeTrIL's own code does not use it, and we do not know whether the EFC paper's FeTrIL had it. Without it, a step also
      sees a quarter as many images.
    grid: {method: [fetril], first_task.rotation: [true, false]}
    figures: []
    claims: [{axis: first_task.rotation, method: true, beats: false, metric: final_acc_per_image}]

  cpu_diet:
    title: CIFAR-100 with 1% of its labels, on 40 steps per task
    group: DietCL
    note: >-
      This study is too small to compare with the paper's figures, and chance is 1%. The paper's lead over
      balanced ER is 1.9 points. Uniform ER's lead of 0.9 points is not established, and would not contradict
      the paper, whose authors also found it ahead where classes are few. The likely cause is that there are at most 500 labelled images, which
      uniform ER revisits five times or more in every task.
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
    group: DietCL
    note: >-
      With five times the budget DietCL is 0.5 points ahead of balanced ER, which is within the test set's error,
      and level with uniform ER. It gains from more steps, as the paper says; the paper's decline of replay with more steps does not
      appear. These runs keep the settings chosen above, and are in bf16.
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
    group: DietCL
    note: >-
      With more labels and the same budget, uniform ER is far ahead.
    settings: {<<: *swift, label_rate: 0.05}
    search: null
    overrides: *winners
    seeds: 3
    tables: [{columns: [], metrics: [final_acc]}]
    figures: []

  cpu_arc:
    title: ARC on stored DINOv2 features of CIFAR-100
    group: ARC
    note: >-
      Nothing here can be compared with the paper's figures, since the network differs. ARC raises the
      accuracy of the two hosts that lean towards the newest task, and is not shown to change that of the one that
      does not. Neither of the two reaches that one.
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
    group: ARC
    note: >-
      The authors' code sorts the test images by class. None of our gain depends on that order. The finding
      is limited, because tuning chose the lowest rate offered, at which the head hardly moves. At 0.001 the
      order does matter, but both orders do harm on validation data.
    settings: {<<: *stored, adapter: arc}
    grid: {method: *hosts, test_order: [shuffled, class_sorted]}
    search: *thresholds
    seeds: 5
    tables: [{columns: [test_order], metrics: [final_acc]}]
    figures: []
    claims: [{axis: test_order, method: class_sorted, beats: shuffled}]

  cpu_arc_parts:  # one update for each image, as in the paper
    title: ARC's two parts alone, one test image at a time
    group: ARC
    note: >-
      Nearly all of the gain is correction's. Retention's gain, 0.5 points at the lowest rate, is within the
      test set's error. Correction did best at the top of its grid, but gained little past a γ of 3. The first study stops at 1.5, so it
      understates ARC on this host by about 2 points.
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
    group: ARC
    note: >-
      TENT and CoTTA were made for test images that differ from the training images, and ours do not. Tuning
      chose the lowest rate for both, so they score alike: what is left is that BatchNorm takes the test
      batch's statistics.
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
    group: Newer baselines
    note: >-
      We know the paper's figures only as an independent rerun quotes them, and the others are that rerun's
      own single runs, so none gets a verdict. With Fourier features, ours are within 0.3 points of all of
      them.

      The gap without Fourier features is only partly traced. A separate calculation in NumPy gives our two
      figures again. We shrink the pooled covariance, and the authors' script each class's; their way gives
      40.5 and 16.8, which is still short. Leaving out the mirrors lowers every figure, by 0.5 to 1.7.
    settings: {method: randumb}
    grid: {dataset: [cifar10, cifar100], randumb.width: [0, 5000, 25000]}
    seeds: 3
    tables: [{columns: [dataset], metrics: [final_acc, tflops_measured]}]
    figures: []
    published: [{source: modern, table: RanDumb Table 6}, {source: modern, table: RanDumb rerun}]

  cpu_pacs:
    title: PACS at 32 px, a task for each domain
    group: Newer baselines
    note: >-
      The tasks are art, cartoons, photos and sketches, in that order, and the rate is not tuned. Our copy
      has no split, so a fifth of each class is held out.
    settings: {dataset: pacs, scenario: domains, buffer: 200, anytime: none, lr: 0.03}
    grid: {method: [finetune, er, er_ace]}
    seeds: 3
    tables: [{columns: [], metrics: [final_acc, learning_acc, forgetting]}]
    figures: []
    claims: [{method: er, beats: finetune}, {method: er_ace, beats: er}]

  cpu_frozen:
    title: Classifiers computed from stored DINOv2 features of CIFAR-100
    group: Newer baselines
    note: >-
      The published figures are for ViT-B/16 at 224 px, so they cannot be compared. A seed changes only the
      order of samples and RanPAC's random draws.
    settings:
      {dataset: cifar100, tasks: 10, class_order: 1993,
       encoder: facebook/dinov2-small, encoder_size: 84, encoder_normalize: own, encoder_resize: pytorch}
    grid: {method: [simple_cil, slda, lda_oas, ranpac_unprojected, ranpac, fecam]}
    seeds: 3
    tables: [{columns: [], metrics: [final_acc, incremental_acc, tflops_measured, memory_mb]}]
    figures: []

  cpu_modern:  # the methods of modern_cifar10 that have been run
    extends: modern_cifar10
    group: Newer baselines
    note: >-
      Each method is at its own defaults. With so small a buffer, dual view, RAR and SCR spend 2.7 to 5.5
      times PCR's compute, and end no higher.
    grid: {method: [er, er_ace, der_pp, pcr, dual_view, rar, scr]}
    claims: [{method: pcr, beats: er_ace}, {method: pcr, beats: der_pp}]

  cpu_rar:  # the cells of modern_rar that have been run
    extends: modern_rar
    group: Newer baselines
    note: >-
      RAR is higher with both buffers, and its augmentation is the likely cause. We follow the paper, which
      draws one operation from RandAugment's usual list. The authors' code has a harsher list, made for
      ImageNet, and applies it three times. The rest is unlikely to be the cause: ER is reproduced on the
      same stream, and RAR's updates match the authors' step by step.
    grid: {method: [er_nearest_mean, rar, scr_unreviewed]}
    figures: []
    published: [{source: modern, table: RAR Table 1}]

  cpu_modern_short:  # shows only that they learn
    title: Online methods on the first two tasks of CIFAR-10, 500 images a class
    group: Newer baselines
    note: >-
      One seed, which shows only that the methods learn. Chance is 25%, and ER ends at that level.
    settings:
      {dataset: cifar10, stop_after_task: 2, train_per_class: 500, test_per_class: 250, buffer: 200,
       backbone: reduced_resnet18, anytime: none}
    grid: {method: [er, er_ace, pcr, dual_view, rar, rar_released, scr, gsa, mose]}
    seeds: 1
    tables: [{columns: [], metrics: [final_acc, tflops_measured, memory_mb]}]
    figures: [{kind: frontier}]

  cpu_mkd_short:  # likewise
    title: MKD on the first two tasks of CIFAR-10, 2,000 images a class
    group: Newer baselines
    note: >-
      One seed, which shows only that the method learns. Chance is 25%. The teacher needs several hundred steps:
      with a quarter of these images, MKD over ER stayed at chance.
    settings:
      {dataset: cifar10, stop_after_task: 2, train_per_class: 2000, test_per_class: 250, buffer: 200,
       backbone: narrow_resnet10, anytime: none}
    grid: {method: [er, mkd_er, mkd_er_ace, mkd_der_pp]}
    overrides: {mkd_er: &fewer {replay_batch_size: 32}, mkd_er_ace: *fewer, mkd_der_pp: *fewer}
    tables: [{columns: [], metrics: [final_acc, tflops_measured]}]
    figures: []

  cpu_prompts_short:  # likewise
    title: Prompts and low-rank changes on DINOv2 at 56 px, on ten CIFAR-100 classes of 50 images
    group: Newer baselines
    note: >-
      One seed, which shows only that the methods learn. Chance is 10%.
    settings:
      {dataset: cifar100, classes: 10, tasks: 2, train_per_class: 50, test_per_class: 30, epochs: 2,
       backbone: facebook/dinov2-small, input_size: 56, normalize: imagenet, augment: false,
       batch_size: 16, task_checkpoints: false}
    grid: {method: [dual_prompt, coda_prompt, inflora]}
    tables: [{columns: [], metrics: [final_acc, tflops_measured]}]
    figures: []

  cpu_pass_short:  # likewise
    title: PASS on ten CIFAR-100 classes of 250 images
    group: EFC
    note: >-
      One seed, which shows only that the method learns. Chance is 10%.
    settings:
      {dataset: cifar100, classes: 10, tasks: 2, train_per_class: 250, backbone: narrow_resnet10, epochs: 8}
    grid: {method: [pass]}
    tables: [{columns: [], metrics: [final_acc, learning_acc, tflops_measured]}]
    figures: []

  cpu_si_blurry:
    title: Si-Blurry on a tenth of CIFAR-10
    group: Newer baselines
    note: >-
      One seed, which shows only that the stream can be learned. Chance is 10%.
    settings: {dataset: cifar10, scenario: si_blurry, train_per_class: 500, test_per_class: 250, anytime: none}
    grid: {method: [finetune, er, er_ace]}
    tables: [{columns: [], metrics: [final_acc]}]
    figures: []
