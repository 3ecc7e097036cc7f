# Caccia et al., "New Insights on Reducing Abrupt Representation Change in Online Continual
# Learning", ICLR 2022. The paper's M is slots per class: M = 20 on CIFAR-10 is `buffer: 200`.
# Learning rates and the methods' own options default to the authors' choices.

variants:
  er_cosine: {method: er, head: cosine, label: "ER, cosine head"}
  er_ace_paper: {method: er_ace, er_ace.mask: paper, label: "ER-ACE, paper's mask"}
  er_aml_all: {method: er_aml, er_aml.negatives: all, label: "ER-AML, all negatives"}
  er_aml_triplet: {method: er_aml, er_aml.loss: triplet, label: "ER-AML triplet"}
  er_aml_triplet_all:
    {method: er_aml, er_aml.loss: triplet, er_aml.negatives: all, label: "ER-AML triplet, all negatives"}
  iid_offline: {method: iid, epochs: 5, label: iid offline}

studies:
  online_cifar10:  # Table 1, and Appendix L's curves
    title: Split CIFAR-10
    settings: {dataset: cifar10}
    grid:
      method: [iid, iid_pp, der_pp, er, icarl, mir, ss_il, er_ace, er_aml, gdumb]
      buffer: [50, 200, 1000]
      augment: [false, true]
    exclude:
      - {method: [der_pp, gdumb], augment: false}
      - {method: [iid, iid_pp], augment: true}
    overrides: {iid: &last {anytime: none}, iid_pp: *last, gdumb: {gdumb.logit_norm: true}}
    seeds: 10
    claims: &main_claims
      - {method: er_ace, beats: er}
      - {method: er_ace, beats: er, metric: anytime_acc}
      - {method: er_aml, beats: er}
      - {method: er_aml, beats: er, metric: anytime_acc}
    published:
      - {source: online-replay, table: ER-ACE Table 1}
      - {source: online-replay, table: ER-ACE Section 1}

  online_gdumb:  # against its authors' figures, since Table 1's seem misplaced
    title: GDumb on Split CIFAR-10
    settings: {dataset: cifar10, method: gdumb, gdumb.logit_norm: true}
    grid: {buffer: [200, 500, 1000]}
    seeds: 3
    tables: [{metrics: [final_acc]}]
    figures: []
    published: [{source: online-replay, table: GDumb README}]

  online_20_tasks:  # Table 2, which reports the better of with and without augmentation
    title: Split CIFAR-100 and MiniImageNet
    settings: {buffer: 10000}
    grid:
      dataset: [cifar100, mini_imagenet]
      method: [iid, iid_pp, der_pp, er, icarl, mir, ss_il, er_ace, er_aml]
    overrides: {iid: *last, iid_pp: *last}
    search:
      grid: {augment: [false, true]}
      methods: {der_pp: {augment: [true]}}
    seeds: 10
    tables: [{columns: [dataset]}]
    figures: [{kind: bars, x: dataset, metrics: [anytime_acc, final_acc]}]
    claims: *main_claims
    published:
      - {source: online-replay, table: ER-ACE Table 2}
      - {source: online-replay, table: ER-ACE Section 5.4}

  online_20_tasks_curves:  # Appendix L; half of these runs are Table 2's
    title: Split CIFAR-100 and MiniImageNet, with and without augmentation
    settings: {buffer: 10000}
    grid:
      dataset: [cifar100, mini_imagenet]
      method: [der_pp, er, icarl, mir, ss_il, er_ace, er_aml]
      augment: [false, true]
    exclude: [{method: der_pp, augment: false}]
    seeds: 10
    tables: [{columns: [dataset], metrics: [anytime_acc, final_acc]}]
    figures:
      - {kind: anytime,
         caption: "After ER-ACE's Appendix L: anytime accuracy on each dataset."}

  online_controls:  # not in the paper: ER against ER-ACE changes the head and the loss together
    title: Head and mask controls on Split CIFAR-10
    settings: {dataset: cifar10}
    grid: {method: [er, er_cosine, er_ace, er_ace_paper], buffer: [50, 200, 1000]}
    seeds: 10
    figures: [{kind: sweep}]
    claims: [{method: er_ace, beats: er_cosine}, {method: er_ace_paper, beats: er_cosine}]

  online_blurry:  # Table 3, which does not say whether it augments
    title: Blurry CIFAR-10
    settings: {dataset: cifar10, scenario: blurry}
    grid: {method: [er, der_pp, er_aml, er_ace], buffer: [200, 1000], augment: [false, true]}
    exclude: [{method: der_pp, augment: false}]
    seeds: 5
    figures: [{kind: anytime}]
    claims: &beat_er [{method: er_ace, beats: er}, {method: er_aml, beats: er}]
    published: [{source: online-replay, table: ER-ACE Table 3}]

  online_blur_levels:  # Appendix J
    title: CIFAR-10 at five levels of blur
    settings: {dataset: cifar10, scenario: blurry, buffer: 200, augment: true}
    grid: {method: [er, der_pp, er_ace, er_aml], blurry.level: [1, 2, 3, 4, 5]}
    seeds: 5
    tables:
      - {columns: [blurry.level], metrics: [final_acc, tflops, memory_mb]}
      - {name: levels, columns: [blurry.level], metrics: [labels_per_batch], where: {method: er}}
    figures:
      - {kind: sweep, x: blurry.level,
         caption: "After ER-ACE's Appendix J: final accuracy at each level of blur."}
    claims: *beat_er
    published: [{source: online-replay, table: ER-ACE Appendix J}]

  online_task_switch:  # Figure 1
    title: Accuracy around task switches
    settings: {dataset: cifar10, anytime: exact}
    grid: {method: [er, er_ace], buffer: [200, 1000]}
    seeds: 10
    tables: []
    figures:
      - {kind: task_switch,
         caption: "After ER-ACE's Figure 1: accuracy at task switches, with a small and a large buffer."}

  online_current_task:  # Figure 4
    title: Accuracy on the task being learned
    settings: {dataset: cifar10, buffer: 200, anytime: exact}
    grid: {method: [er, er_ace, ss_il]}
    seeds: 10
    tables: []
    figures:
      - {kind: current_task,
         caption: "After ER-ACE's Figure 4: accuracy on the task being learned."}

  online_drift:  # Figure 2, Table 5 and Appendix H
    title: Drift of earlier tasks' features
    settings: {dataset: cifar10, buffer: 200, anytime: none, probes: [drift]}
    grid: {method: [er, er_ace, er_aml, er_aml_all, er_aml_triplet, er_aml_triplet_all]}
    seeds: 5
    tables: [{columns: [], metrics: [drift_task2, final_acc]}]
    figures:
      - {kind: drift, where: {method: [er, er_ace, er_aml, er_aml_all]},
         caption: "After ER-ACE's Figure 2: how far one update moves the features of earlier tasks."}
    claims:
      - {method: er_aml_triplet, beats: er, metric: drift_task2}
      - {method: er_aml_triplet, beats: er_aml_triplet_all, metric: drift_task2}
    published: [{source: online-replay, table: ER-ACE Table 5}]

  online_gradient_norm:  # Figure 7
    title: Gradients that reach the first task
    settings:
      {dataset: cifar10, buffer: 200, anytime: none, stop_after_task: 2, probes: [gradient_norm]}
    grid: {method: [er, er_ace, er_aml, er_aml_all]}
    seeds: 5
    tables: []
    figures:
      - {kind: gradient_norm,
         caption: "After ER-ACE's Figure 7: the gradients that reach the first task."}

  online_negatives:  # Table 7
    title: Choice of negatives
    settings: {dataset: cifar10}
    grid: {method: [er, er_aml_all, er_aml], buffer: [200, 500]}
    seeds: 10
    tables: &with_forgetting [{metrics: [final_acc, forgetting]}]
    figures: []
    claims:
      - {method: er_aml, beats: er_aml_all}
      - {method: er_aml, beats: er_aml_all, metric: forgetting}
    published: [{source: online-replay, table: ER-ACE Table 7}]

  online_triplet:  # Table 6
    title: Triplet loss against SupCon
    settings: {dataset: cifar10}
    grid:
      method: [iid, iid_pp, iid_offline, finetune, er, er_aml_triplet, er_aml]
      buffer: [50, 200, 500, 1000]
    overrides: {iid: *last, iid_pp: *last, iid_offline: *last}
    seeds: 10
    tables: &accuracy [{metrics: [final_acc]}]
    figures: []
    claims: [{method: er_aml_triplet, beats: er}, {method: er_aml, beats: er_aml_triplet}]
    published: [{source: online-replay, table: ER-ACE Table 6}]

  online_features:  # Figures 8 to 11. These settings give all three methods the same first task.
    title: Features while the second task is learned
    settings:
      {dataset: cifar10, buffer: 200, anytime: none, stop_after_task: 2, probes: [features],
       head: cosine, lr: 0.1, warm_first_task: true}
    grid: {method: [er, er_ace, er_aml]}
    tables: []
    figures:
      - {kind: features,
         caption: "After ER-ACE's Figures 8 to 11: features and prototypes during the second task."}

  online_buffer_overlap:  # Figure 5
    title: How well buffer items still stand for their classes
    settings:
      {dataset: cifar10, buffer: 200, anytime: none, split: validation, probes: [buffer_overlap]}
    grid: {method: [er, er_ace]}
    seeds: 5
    tables: []
    figures:
      - {kind: buffer_overlap,
         caption: "After ER-ACE's Figure 5: how close exemplars stay to held-out images of their class."}

  online_balanced:  # Table 4
    title: Replay that balances the classes
    settings: {dataset: cifar10, er.balanced: true, ss_il.balanced: true}
    grid: {method: [er, ss_il], buffer: [200, 500, 1000]}
    seeds: 10
    tables: *accuracy
    figures: []
    claims: [{method: ss_il, beats: er}]
    published: [{source: online-replay, table: ER-ACE Table 4}]

  online_der_ace:  # Figure 6: one epoch at Mammoth's CIFAR-10 defaults
    title: DER++ with and without the asymmetric loss
    settings:
      {dataset: cifar10, backbone: resnet18, normalize: dataset, batch_size: 32,
       replay_batch_size: 32, lr: 0.03, der_pp.beta: 0.5, der_pp_ace.beta: 0.5,
       der_pp.draws: independent, der_pp_ace.draws: independent,
       der_pp.alpha: 0.2, der_pp_ace.alpha: 0.2}
    grid: {method: [der_pp, der_pp_ace], buffer: [200, 500, 1000]}
    cells: [{where: {buffer: 200}, settings: {der_pp.alpha: 0.1, der_pp_ace.alpha: 0.1}}]
    seeds: 10
    tables: *with_forgetting
    figures:
      - {kind: bars, metrics: [final_acc, forgetting],
         caption: "After ER-ACE's Figure 6. The published values were read from a plot, and are uncertain."}
    claims:
      - {method: der_pp_ace, beats: der_pp}
      - {method: der_pp_ace, beats: der_pp, metric: forgetting}
    published: [{source: online-replay, table: ER-ACE Figure 6}]

  online_limited:  # Appendix K. Replaying 20 matches DER++'s cost.
    title: Little data after the first task
    settings: {dataset: cifar10, buffer: 200, augment: true}
    grid: {method: [er, der_pp, ss_il, er_ace, er_aml], later_fraction: [0.05, 0.1, 0.25, 0.5]}
    overrides: {er: &twenty {replay_batch_size: 20}, er_ace: *twenty, er_aml: *twenty}
    seeds: 5
    tables: [{columns: [later_fraction], metrics: [final_acc, tflops, memory_mb]}]
    figures:
      - {kind: sweep, x: later_fraction,
         caption: "After ER-ACE's Appendix K: final accuracy with little data after the first task."}
    claims: *beat_er
    published: [{source: online-replay, table: ER-ACE Appendix K}]

  online_compute:  # Figure 3
    title: Accuracy against compute
    settings: {dataset: cifar10, buffer: 200, anytime_scope: all}
    grid: {method: [der_pp, er, icarl, mir, ss_il, er_ace, er_aml]}
    seeds: 10
    tables: []
    figures:
      - {kind: compute,
         caption: "After ER-ACE's Figure 3: accuracy on all classes against compute."}
