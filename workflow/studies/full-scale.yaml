# Evidence at the papers' own scale. TF32 acts only on a GPU: a CPU computes in float32. Each record
# names the device that made it.

studies:
  full_cares:  # the cells of Table 3 whose figures we have, and their controls
    extends: cares_stream
    title: Selectors for DER++ on streams in chunks, with 2,000 exemplars
    group: CARES
    note: >-
      Every row learns with DER++'s loss, and the row DER++ keeps a plain reservoir. On CIFAR-100 CARES is far below its
      published figure, and so is every other selector. We have no published figure for those, so our reconstruction of CARES
      could be at fault. But the paper's one lead over GCR that we know on such a stream, on Tiny-ImageNet, is 0.4 points, so the
      learner is the likelier cause. One pass leaves the network weak, and it leans heavily towards the newest task. The paper
      states neither CARES's loss nor its tuned rates, so we took the defaults of GCR's code, and have tried no other rates.

      The GPU is an unlikely cause: two of the controls' runs are from a CPU, and are as low. The studies below try
      another loss, and rule out the number of tasks.

      On CIFAR-10 three seeds cannot rule out 54.88. Our summary of the paper gives that figure for two cells, and we
      still cannot tell which is right.
    settings: &inception
      {encoder: timm/inception_v3.tv_in1k, encoder_resize: bilinear, encoder_precision: tf32, precision: tf32}
    grid:
      dataset: [cifar100, cifar10]
      method: [der_pp, class_balanced_stream, gcr_stream, cares_stream]
      buffer: [2000]
    exclude: [{dataset: cifar10, method: [der_pp, class_balanced_stream, gcr_stream]}]
    seeds: 3
    tables: [{columns: [dataset], metrics: [final_acc, within_task_acc]}]
    figures: []
    claims: [{method: cares_stream, beats: all, where: {dataset: cifar100}}]
    published: [{source: exemplar-selection, table: CARES Table 3}]

  full_cares_capacity:
    extends: full_cares
    title: CARES's memory and pool, on CIFAR-100 in chunks, with 20 tasks and with 5
    note: >-
      The paper's Table 12 does not state its protocol, and no reading of ours fits all of it. With 200 exemplars and 5 tasks we
      match its 9.83 over all classes, and are far below its 63.6 within tasks. With 20 tasks, our accuracy within tasks is 3 to
      4 points below it in all four cells, and over all classes we reach 55 to 62% of it. We take 20 tasks, since the table's
      accuracy within tasks is far above what even 2,000 exemplars give us with 5. The figures that made that choice get no verdict.

      If that reading is right, our learner falls short mainly in telling the tasks apart. As in the paper, a smaller pool costs little. Unlike
      there, going from 200 exemplars to 1,000 gains 5 points and not 10, and 2,000 exemplars gain no more. So 20 tasks do not explain the miss in
      Table 3, which they make worse.
    grid: {dataset: [cifar100], method: [cares_stream], buffer: [200, 500, 1000, 2000], tasks: [20]}
    include: [{buffer: 500, pool: 200}, {buffer: 200, tasks: 5}, {buffer: 2000, tasks: 5}]
    tables: [{columns: [tasks], metrics: [final_acc, within_task_acc]}]
    claims: []
    published: [{source: exemplar-selection, table: CARES Table 12}]

  full_cares_loss:
    extends: full_cares
    title: CARES on CIFAR-100 in chunks, replaying labels alone
    note: >-
      The paper does not state CARES's loss, so this study tries our other reading: no stored logits, and replayed labels at
      full weight. Its mean closes a third of the gap, and fewer of its errors go to the newest task. But its seeds range from 13.1
      to 24.7, so the loss is neither shown to be the cause nor ruled out. It ran in bf16, and the verdict stays with our first reading.
    grid: {dataset: [cifar100], method: [cares_stream, cares_stream_labels]}
    overrides: {cares_stream_labels: {precision: bf16}}  # for speed on a CPU
    tables: [{columns: [], metrics: [final_acc, within_task_acc, newest_task_errors]}]
    claims: [{method: cares_stream_labels, beats: cares_stream}]
    published: []

  full_frozen:
    extends: modern_frozen
    group: Newer baselines
    note: >-
      Every published accuracy is matched to 0.2 points or better, those that get no verdict included. A seed changes only
      the order of samples and RanPAC's random draws. We have no published figure for streaming LDA on these features.
    settings: {encoder_precision: tf32}

  full_arc:
    extends: arc_features
    group: ARC
    note: >-
      The paper's mean gain on CIFAR-100 is 2.7 points, over other hosts, and with thresholds tuned on the test data. Ours
      are 0.0, 1.3 and 14.3, tuned on validation data. The large one is on a host that has forgotten everything but the
      newest task, and stays far below the others, so the mean of 5.2 says little. Every winner lies at the edge of its grid.
      The features are in bf16.
    settings: {encoder_precision: auto}
    seeds: 3

  full_efc:
    title: Exemplar-free learning on CIFAR-100, from a cold start in ten tasks
    settings: {dataset: cifar100, tasks: 10, first_task.he_normal: true, precision: tf32}
    grid: {method: [feature_distillation, fetril, efc]}
    seeds: 3
    tables: [{columns: [], metrics: [final_acc_per_image, incremental_acc_per_image]}]
    figures: [{kind: incremental}]
    claims: [{method: efc, beats: all, metric: final_acc_per_image}]
    published: [{source: exemplar-free, table: EFC Table 1}]

  full_efc_lead:  # the cells of full_efc that have been run
    extends: full_efc
    group: EFC
    note: >-
      This is the paper's own protocol, and its figures are second-hand. EFC is ahead of FeTrIL on both seeds that they share, but
      by about half of the paper's 8.7 points. The difference lies in FeTrIL, which is above its published figure on both.

      The classifier is ruled out as the main cause. Given our backbone's features for seed 1, computed in bf16, FeTrIL's own scripts end
      at 37.15, where ours has 37.95. They lose the first class by leaving its features unnormalised, and on the other 99 the two
      differ by 0.1. The likely cause is the first task: our FeTrIL shares EFC's, with self-rotation, whose worth a study below measures.

      FeTrIL lacks seed 0, because that first task's weights were lost before it had a result. Two seeds can settle neither the lead nor FeTrIL's gap.
    grid: {method: [fetril, efc]}
    overrides: {fetril: {seeds: [1, 2]}}

  cpu_cares_search:  # the choice is made on validation data alone, with exemplars that favour no selector
    title: The learner for CARES's second protocol, searched with random exemplars
    group: CARES
    settings:
      {dataset: cifar100, scenario: chunked, tasks: 5, normalize: dataset, augment: true, buffer: 2000,
       selector: class_balanced, replay_pool: false, replay_batch_size: 32, anytime: none,
       der_pp.alpha: 0.1, der_pp.beta: 0.5, der_pp.draws: independent}
    grid: {method: [er, der_pp]}
    search: {grid: {batch_size: [10, 32], lr: [0.02, 0.05, 0.1]}, seeds: 1}
    seeds: 3
    tables: [{columns: [], metrics: [final_acc, within_task_acc]}]
    figures: []
