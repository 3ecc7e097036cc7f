# Online methods since ER-ACE, and methods on a frozen model, each at its source's protocol.

variants:
  er_nearest_mean: {method: er, predictor: nearest_mean, label: "ER, nearest mean"}
  scr_unreviewed: {method: scr, scr.review: false, label: "SCR, no review"}
  rar_released: {method: rar, randaugment_version: imagenet, randaugment_count: 3, label: "RAR, as released"}
  rar_imagenet_list: {method: rar, randaugment_version: imagenet, label: "RAR, ImageNet's RandAugment"}
  gsa_head: {method: gsa, gsa.train_head: true, label: "GSA, head trained"}
  moe_mose: {method: mose, mose.experts: all, label: MOE-MOSE}
  mkd_er: &mkd  # with the optimisers of its authors' files for CIFAR-10
    {method: mkd, replay_batch_size: 64, optimizer: adam, lr: 5e-4, label: "MKD, over ER"}
  mkd_er_ace:
    {<<: *mkd, mkd.host: er_ace, optimizer: sgd, lr: 1e-3, momentum: 0.9, head: linear, augment: true,
     label: "MKD, over ER-ACE"}
  mkd_der_pp: {<<: *mkd, mkd.host: der_pp, lr: 1e-4, der_pp.draws: independent, label: "MKD, over DER++"}
  lda_oas: {method: slda, slda.covariance: oas, label: LDA with OAS}
  ranpac_unprojected: {method: ranpac, ranpac.width: 0, label: "RanPAC, no projection"}

studies:
  modern_cifar10:  # for `extends`: today's baselines on ER-ACE's streams, with the cost of each
    title: Online methods on Split CIFAR-10, buffer of 200
    settings: {dataset: cifar10, buffer: 200}
    grid: {method: [er, er_ace, er_aml, der_pp, mir, pcr, dual_view, rar, scr, gsa, mose]}
    overrides: {scr: &ends {anytime: none}, rar: *ends, mose: *ends}
    seeds: 3
    tables: &with_cost [{columns: [], metrics: [final_acc, forgetting, tflops_measured, memory_mb]}]
    figures: [{kind: frontier}]

  modern_rar:
    title: RAR on Split CIFAR-100, 20 tasks
    settings: {dataset: cifar100, class_order: shuffled, normalize: unit, lr: 0.1, anytime: none}
    grid: {method: [er_nearest_mean, rar, rar_imagenet_list, scr_unreviewed], buffer: [2000, 5000]}
    overrides: {scr: {scr.temperature: 0.07}}
    seeds: 3
    tables: &by_buffer [{metrics: [final_acc, tflops_measured]}]
    figures: [{kind: frontier}]
    claims: [{method: rar, beats: er_nearest_mean}]
    published: [{source: modern, table: RAR Table 1}, {source: modern, table: RAR notebook}]

  modern_rar_readings:
    extends: modern_rar
    title: Three readings of RAR's augmentation, with one update a batch
    group: Newer baselines
    note: >-
      The authors' notebook has results with one update a batch, which are cheap to check; its one printed
      seed has 25.6 on a task just learned. The usual list is too mild to give its figure, and the released
      code far too harsh. We chose a reading by this figure, which therefore gets no verdict.
    grid: {method: [rar, rar_imagenet_list, rar_released], buffer: [2000], repeats: [1]}
    seeds: 1
    tables: [{columns: [], metrics: [learning_acc, final_acc]}]
    figures: []
    claims: []
    published: [{source: modern, table: RAR notebook}]

  modern_rar_two:
    extends: modern_rar
    title: RAR with one update a batch and two operations an image
    group: Newer baselines
    note: >-
      This tests the chosen reading on another of the notebook's figures, and does not confirm it. We do not
      know how the paper's runs were augmented. We have not tried imgaug's RandAugment, which their code
      also has, commented out.
    grid: {method: [rar_imagenet_list], buffer: [2000], repeats: [1], randaugment_count: [2]}
    figures: []
    claims: []
    published: [{source: modern, table: RAR notebook}]

  modern_scr:
    title: SCR's review, on Split CIFAR-10
    settings: {dataset: cifar10, class_order: shuffled, anytime: none}
    grid: {method: [scr, scr_unreviewed]}
    seeds: 3
    tables: *with_cost
    figures: []
    published: [{source: modern, table: SCR paper}, {source: modern, table: Avalanche baselines}]

  modern_small:
    title: Small buffers on Split CIFAR-100, 10 tasks
    settings: {dataset: cifar100, tasks: 10, class_order: shuffled, normalize: unit, lr: 0.1,
               replay_batch_size: 10, augment: true, anytime: none}
    grid: {method: [er, er_ace, scr, pcr, dual_view], buffer: [100, 200, 500, 1000]}
    overrides: {dual_view: &hundred {dual_view.weight: 4}}
    seeds: 3
    tables: *by_buffer
    figures: [{kind: sweep}]
    published: [{source: modern, table: DLER Table I}]

  modern_wide:
    title: A 64-wide ResNet-18, with 64 replayed images a step
    settings: &wide
      {class_order: shuffled, backbone: resnet18, replay_batch_size: 64, augment: true, anytime: none}
    grid:
      dataset: [cifar10, cifar100]
      method: [er, er_ace, dual_view, pcr, gsa]
      buffer: [200, 500, 1000]
    cells: [{where: {dataset: cifar100}, settings: {tasks: 10, <<: *hundred}}]
    seeds: 3
    tables: [{metrics: [final_acc]}]
    figures: []
    published: [{source: modern, table: PDFK Table 1}]

  modern_mose:
    title: Large buffers on Split CIFAR-100, with Adam
    settings: {<<: *wide, dataset: cifar100, tasks: 10, optimizer: adam, lr: 1e-3}
    grid: {method: [er, er_ace, scr, gsa, gsa_head, mose, moe_mose], buffer: [2000, 5000]}
    seeds: 3
    tables: *by_buffer
    figures: [{kind: frontier}]
    published: [{source: modern, table: SPIN Table 2}, {source: modern, table: S6MOD paper}]

  modern_frozen:
    title: Stored ViT-B/16 features of CIFAR-100
    settings: {dataset: cifar100, class_order: 1993, encoder_normalize: unit}  # as their code feeds it
    grid: {method: [simple_cil, slda, lda_oas, ranpac_unprojected, ranpac, fecam], tasks: [10]}
    include: [{method: simple_cil, tasks: 20}]
    overrides: {fecam: {encoder_resize: bilinear}}  # each method gets its authors' inputs
    cells: [{where: {tasks: 20}, settings: {encoder_crop: 0.875}}]
    seeds: 3
    tables: &frozen [{columns: [], metrics: [final_acc, incremental_acc, tflops_measured, memory_mb]}]
    figures: [{kind: incremental}]
    published:
      - {source: modern, table: SimpleCIL log}
      - {source: modern, table: RanPAC Table 1}
      - {source: modern, table: FeCAM Table 2}
      - {source: modern, table: RanDumb Table 7}

  modern_randumb:
    title: RanDumb, on pixels
    settings: {method: randumb}
    grid: {dataset: [cifar10, cifar100], randumb.width: [0, 5000, 25000]}
    include: [{randumb.width: 25000, augment: false}]
    seeds: 3
    tables: [{columns: [dataset], metrics: [final_acc, tflops_measured]}]
    figures: []
    published: [{source: modern, table: RanDumb Table 6}, {source: modern, table: RanDumb rerun}]

  modern_prompts:
    title: Prompts on ViT-B/16, with and without ARC, on CIFAR-100
    settings: {dataset: cifar100, tasks: 10, class_order: shuffled, normalize: unit, resize: bilinear}
    grid: {method: [dual_prompt, coda_prompt], adapter: [none, arc]}
    cells:
      - where: {adapter: arc}
        settings: {adapter_lr: 1e-6, test_batch_size: 1, arc.beta: 0.5, arc.tau: 1.5, arc.adapt_prompts: true}
      - {where: {adapter: arc, method: dual_prompt}, settings: {arc.gamma: 0.7}}
      - {where: {adapter: arc, method: coda_prompt}, settings: {arc.prompt_lr: 5e-6, arc.soften: true}}
    seeds: 3
    tables: [{columns: [adapter], metrics: [final_acc]}]
    figures: []
    claims: [{axis: adapter, method: arc, beats: none}]
    published:
      - {source: modern, table: CODA-Prompt Table 2}
      - {source: modern, table: DualPrompt paper}
      - {source: modern, table: DualPrompt port}

  modern_domains:
    title: Twenty domains of MNIST
    settings: {scenario: domains, buffer: 200, anytime: none}
    grid: {dataset: [rotated_mnist, permuted_mnist], method: [finetune, er, er_ace, der_pp]}
    overrides: {der_pp: {augment: false}}
    seeds: 3
    tables: [{columns: [dataset], metrics: [final_acc, forgetting]}]
    figures: []
