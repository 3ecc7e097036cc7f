# How to read online-replay.csv. Its `buffer` is total slots. Its `spread_kind` is se, sd,
# sd_population (ddof 0), ci95 (half of a 95% interval), or empty if the source does not say.
title: ER-ACE
citation: >-
  Caccia, Aljundi, Asadi, Tuytelaars, Pineau and Belilovsky, "New Insights on Reducing Abrupt
  Representation Change in Online Continual Learning", ICLR 2022, arXiv 2104.05025.

datasets: {Split-CIFAR-10: cifar10, Split-CIFAR-100: cifar100, Split-MiniImageNet: mini_imagenet}

metrics:
  Acc: final_acc
  AAA: anytime_acc
  forgetting: forgetting
  TFLOPs: tflops
  Mem_MB: memory_mb
  drift_task2: drift_task2

methods:
  iid: {method: iid}
  iid++: {method: iid_pp}
  iid offline: {method: iid, epochs: 5}
  fine-tuning: {method: finetune}
  ER: {method: er}
  ER-ACE: {method: er_ace}
  ER-AML: {method: er_aml}
  ER-AML all negatives: {method: er_aml, er_aml.negatives: all}
  ER-AML triplet: {method: er_aml, er_aml.loss: triplet}
  ER-AML triplet all negatives: {method: er_aml, er_aml.loss: triplet, er_aml.negatives: all}
  DER++: {method: der_pp}
  DER++ACE: {method: der_pp_ace}
  iCaRL: {method: icarl}
  MIR: {method: mir}
  SS-IL: {method: ss_il}
  GDumb: {method: gdumb, gdumb.logit_norm: true}

# Inside a setting, `for` holds what applies to one method, selector or dataset only; `metric`
# replaces a row's, and `metrics` and `identity` extend the keys of those names.
settings:
  iid: {}
  disjoint tasks: {}
  blurry level 1: {scenario: blurry, blurry.level: 1}
  blurry level 2: {scenario: blurry, blurry.level: 2}
  blurry level 3: {scenario: blurry, blurry.level: 3}
  blurry level 4: {scenario: blurry, blurry.level: 4}
  blurry level 5: {scenario: blurry, blurry.level: 5}
  balanced replay: {er.balanced: true, ss_il.balanced: true}
  limited data 5%:
    later_fraction: 0.05
    for: &doubled {er: &twenty {replay_batch_size: 20}, er_ace: *twenty, er_aml: *twenty}
  limited data 10%: {later_fraction: 0.1, for: *doubled}
  limited data 25%: {later_fraction: 0.25, for: *doubled}
  limited data 50%: {later_fraction: 0.5, for: *doubled}
  Mammoth defaults one epoch:
    {backbone: resnet18, normalize: dataset, batch_size: 32, replay_batch_size: 32, lr: 0.03,
     der_pp.beta: 0.5, der_pp_ace.beta: 0.5, der_pp.draws: independent,
     der_pp_ace.draws: independent}

# A cell stands for a row only if it agrees on these, the buffer and any stated augmentation.
identity: [method, selector, scenario, blurry.level, later_fraction, er_aml.loss, er_aml.negatives]

# The paper tuned these. Another value is noted, and leaves the cell comparable.
tuned: [lr, er_aml.temperature, der_pp.alpha, der_pp_ace.alpha]

# These figures are mean relative gains over a method.
relative_gains: {relative_Acc_gain: ER}

# Like anytime accuracy, these rows depend on how often the model is scored.
scored_often: [{method: iCaRL, metric: TFLOPs}]

# The copy of each dataset that the paper used, where no fingerprint is pinned.
layouts: {mini_imagenet: pickles}

# Rows whose columns contain all of `when` are not comparable, for this reason.
caveats:
  - when: {note: earlier code version}
    reason: probably from an earlier version of the authors' code; compare orderings only
  - when: {note: uncertain}
    reason: the published value is a second-hand reading of a plot
  - when: {metric: relative_Acc_gain}
    reason: the paper does not say which cells it averaged
  - when: {table: Table 1, method: GDumb, metric: Acc, mean: "35.0"}
    reason: very likely misplaced, since it is GDumb's own figure for 200 slots
  - when: {table: Table 1, method: GDumb, metric: Acc, mean: "45.8"}
    reason: very likely misplaced, since it is GDumb's own figure for 500 slots
  - when: {method: GDumb, metric: TFLOPs}
    reason: published at twice the convention of the other rows
  - when: {method: GDumb, metric: Mem_MB}
    reason: published at 1 byte per parameter, not 4
  - when: {method: SS-IL, metric: TFLOPs}
    reason: published with a teacher, which the authors' chosen setting does not use
  - when: {method: SS-IL, metric: Mem_MB}
    reason: published with a teacher, which the authors' chosen setting does not use
  - when: {method: DER++, metric: Mem_MB, table: Table 2}
    reason: published without the stored logits
  - when: {method: ER-AML, metric: TFLOPs, table: Table 1}
    reason: published for pairs drawn from the batch first, which the authors' code leaves off

# These spreads cannot be what they are said to be. Each row is judged with its own and with ours.
odd_spreads:
  - when: {metric: AAA}
    reason: the printed standard errors of AAA imply four times our deviation between seeds

# `unjudged`, of the same form, lists rows that earn no verdict. Nor does a row whose note says
# "third-party" or "second-hand", unless it says "second-hand, corroborated". Such a row, and those
# that `marked` lists, are judged, but counted apart from the first-hand ones.
# A method that `methods` lacks is shown for context only.
