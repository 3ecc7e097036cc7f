# How to read test-time.csv. online-replay.yaml explains the keys. We lack the paper's tables, so
# none of these figures is a cell that one of ours can be compared with.
title: ARC
citation: >-
  Chen, Goldblum, Wu and Jiang, "Adaptive Retention & Correction: Test-Time Training for Continual
  Learning", ICLR 2025, arXiv 2405.14318, from its abstract, reviews and the authors' replies.

datasets: {Split-CIFAR-100: cifar100, Split-ImageNet-R: imagenet_r}
metrics: {}
methods: {}
settings: {}
identity: []
tuned: []
layouts: {}

caveats:
  - when: {table: ARC abstract}
    reason: a mean over hosts, most of which we lack, with thresholds tuned on the evaluation data
  - when: {metric: images_per_second}
    reason: timed on other hardware

unjudged:
  - when: {table: third-party}
    reason: third-party, from reviews that look machine-written
  - when: {table: ARC review replies, note: uncertain}
    reason: uncertain, since the metric is inferred
