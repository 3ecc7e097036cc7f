# Evidence at the papers' own scale. TF32 acts only on a GPU: a CPU trains in float32. The frozen
# encoders run in bfloat16 where the device has units for it, and each record says which was used.

studies:
  full_cares:  # the cells of Table 3 whose figures we have, and their controls
    extends: cares_stream
    title: CARES on streams in chunks, with 2,000 slots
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

  full_cares_capacity:  # the figures for 200 slots choose between 5 tasks and 20
    extends: full_cares
    title: CARES's memory and pool, on CIFAR-100 in chunks
    grid: {dataset: [cifar100], method: [cares_stream], buffer: [200, 500, 1000, 2000], tasks: [20]}
    include: [{buffer: 500, pool: 200}, {buffer: 200, tasks: 5}]
    tables: [{columns: [], metrics: [final_acc, within_task_acc]}]
    claims: []
    published: [{source: exemplar-selection, table: CARES Table 12}]

  full_frozen:
    extends: modern_frozen
    settings: {encoder_precision: tf32}

  full_arc:
    extends: arc_features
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

  full_efc_short:
    extends: full_efc
    title: The same first task, and then 5 epochs a task in place of 100
    settings: {epochs: 5}
    published: []
