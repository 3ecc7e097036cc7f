# Evidence at the papers' own scale. TF32 acts only on a GPU: a CPU computes in float32. Each record
# names the device that made it.

studies:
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
    note: >-
      We do not have the paper's settings for this protocol, so we searched for a learner on validation data, with exemplars that
      favour no selector. ER in batches of 10 wins by 9 points, and the studies below use it. We chose the grid knowing the
      published 25.2, so reaching that is a fit. DER++ at GCR's defaults had left every selector near 15, on the full ResNet-18.
    settings:
      <<: &chunks
        {dataset: cifar100, scenario: chunked, tasks: 5, normalize: dataset, augment: true, buffer: 2000,
         replay_batch_size: 32, anytime: none}
      selector: class_balanced
      replay_pool: false
      der_pp.alpha: 0.1
      der_pp.beta: 0.5
      der_pp.draws: independent
    grid: {method: [er, der_pp]}
    search: {grid: {batch_size: [10, 32], lr: [0.02, 0.05, 0.1]}, seeds: 1}
    overrides: {der_pp: {seeds: 1}}
    seeds: 3
    tables: [{columns: [], metrics: [final_acc, within_task_acc]}]
    figures: []

  cpu_cares_stream:  # on the winner of cpu_cares_search
    title: Selectors on one learner, on CIFAR-100 in chunks with 2,000 exemplars
    group: CARES
    note: >-
      This tests the paper's claim with the learner held fixed. Five seeds do not show CARES to beat any of the others, and a
      plain reservoir has the highest mean. A possible cause, which we have not tested, is that a reservoir replays the current
      chunk at once, and CARES only after it ends. The network is the reduced ResNet-18, and CARES's encoder is ResNet-18 at 128 px.
    settings:
      {<<: *chunks, batch_size: 10, lr: 0.05, encoder: timm/resnet18.a1_in1k, encoder_size: 128,
       encoder_resize: pytorch}
    grid: {method: [reservoir_stream, class_balanced_stream, gcr_stream, cares_stream]}
    seeds: 5
    tables: [{columns: [], metrics: [final_acc, within_task_acc]}]
    figures: []
    claims: [{method: cares_stream, beats: all}]

  cpu_cares_stream_whole: {extends: cpu_cares_stream, seeds: 10, note: The same comparison with ten seeds.}

  cpu_cares_capacity:
    extends: cpu_cares_stream
    title: CARES on streams in chunks, by buffer size
    note: >-
      On CIFAR-100 we are 0.7 to 3.7 points above the paper at all four sizes. Those numbers guided our choice of learner and of
      five tasks, so this is a fit and not a reproduction. Twenty tasks had reached only 55 to 62% of them with DER++. Table 12's
      Task-IL column, from 63.6 to 73.6, is far above our accuracy within tasks, so we read it as the paper's first protocol; we
      have no record of that. On CIFAR-10 we are 4.3 points above 54.88, which our summary of the paper gives for two cells.
    grid: {dataset: [cifar100], method: [cares_stream], buffer: [200, 500, 1000, 2000]}
    include: [{dataset: cifar10, buffer: 2000}]
    seeds: 3
    tables: [{columns: [], metrics: [final_acc, within_task_acc]}]
    claims: []
    published:
      - {source: exemplar-selection, table: CARES Table 3}
      - {source: exemplar-selection, table: CARES Table 12}

  cpu_arc_hosts:  # the paper's eight base methods, on a network and a schedule that a CPU can afford
    title: ARC and TENT on eight base methods, with ViT-Ti/16 on CIFAR-100
    group: ARC
    note: >-
      This is one seed, so no lead is tested. ARC's mean gain is 1.1 points, where the paper's is 2.7, and TENT's is 0.1.
      ARC gains 2.0 to 4.3 points on the three methods with replay, which put over half of their errors on old images into
      the newest task. The other five put 5 to 21% there, and their accuracy changes by at most 0.4. So the likely cause of
      the smaller mean is that those five have little bias to correct.

      ARC's evaluation takes at most 15% longer than that of the model alone, and TENT's 1.6 to 2.3 times as long. Each
      time is of one pass over the 10,000 test images, on a Zen 3 core beside another run.

      Every method learns, but one epoch at 64 px leaves all far below their published accuracies with ViT-B/16. The
      adapters are tuned on the validation images of the first three tasks, and every winner is at the edge of its grid. We
      have not ruled out either as a cause. DER and MEMO also learned from scratch, in a trial on ten classes.
    settings:
      {dataset: cifar100, tasks: 10, class_order: 1993, backbone: timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k,
       input_size: 64, epochs: 1, batch_size: 32, augment: true, crop_area: 0.5, crop_padding: 0,
       anytime: final, task_checkpoints: true}
    grid:
      method: [finetune_host, icarl_host, der, memo, l2p, dual_prompt, coda_prompt, slca]
      adapter: [none, tent, arc]
    overrides: {l2p: &prompted {arc.tau: 1.5}, dual_prompt: *prompted, coda_prompt: *prompted}
    search:
      grid: {adapter_lr: [1e-5, 1e-4], arc.beta: [0.7, 0.9], arc.gamma: [0.7, 1, 1.5]}
      settings: {stop_after_task: 3}
      seeds: 1
    seeds: 1
    tables:
      - {columns: [adapter], metrics: [final_acc, eval_seconds]}
      - {name: bias, columns: [adapter], metrics: [newest_task_errors]}
    figures: []

  cpu_arc_hosts_whole:
    extends: cpu_arc_hosts
    note: The same comparison with three seeds.
    seeds: 3
    claims: [{axis: adapter, method: arc, beats: none}, {axis: adapter, method: arc, beats: tent}]

  cpu_diet_mae:  # the paper's label rate, on a stream and a budget that a CPU can afford
    title: DietCL from ViT-MAE at 64 px, on five tasks of CIFAR-100 with 1% of its labels
    group: DietCL
    note: >-
      None of the paper's leads is shown. DietCL is 4.7 points behind balanced ER, where the paper has it 1.9 ahead, and is
      behind on every seed; but three seeds do not establish that. Reconstruction costs 2.6 points and the mask 0.6, where
      the paper's authors gain 0.9 and 1.6 from them. Balanced ER is 1.4 ahead of uniform ER, against 2.2.

      The likely cause is reconstruction at this scale. Validation accuracy on the first task is 58.8, 35.0 and 21.2% with
      α = 1, 10 and the paper's 50. An image has 16 patches where the model was pretrained on 196, so the decoder must
      adapt, and it takes 12 of each batch's 32 images from a budget of only 40 steps.

      We have not ruled out a smaller α, or another learning rate for DietCL. All methods share the rate that was best for
      balanced ER on the first task's validation images: 70.6, 69.4 and 37.4% with 0.001, 0.003 and 0.01, in one trial each.
    settings:
      {dataset: cifar100, tasks: 10, stop_after_task: 5, class_order: shuffled, backbone: facebook/vit-mae-base,
       input_size: 64, label_rate: 0.01, budget_steps: 40, batch_size: 32, dietcl.threshold: 32, lr: 1e-3, anytime: final}
    grid: {method: [diet_er_uniform, diet_er, diet_mb, diet_br, dietcl]}
    search: {methods: {dietcl: {dietcl.alpha: [1, 10, 50]}}, settings: {stop_after_task: 1}, seeds: 1}
    seeds: 3
    tables: [{columns: [], metrics: [final_acc]}]
    figures: []
    claims:
      - {method: dietcl, beats: diet_er}
      - {method: diet_er, beats: diet_er_uniform}
      - {method: dietcl, beats: diet_mb}
      - {method: dietcl, beats: diet_br}
