# How to read dark-experience.csv. online-replay.yaml explains the keys.
title: DER++ on MNIST
citation: >-
  Buzzega, Boschini, Porrello, Abati and Calderara, "Dark Experience for General Continual Learning:
  a Strong, Simple Baseline", NeurIPS 2020, arXiv 2004.07211.

datasets: {Split-MNIST: mnist, Permuted-MNIST: mnist, Rotated-MNIST: mnist}
metrics: {Acc: final_acc}

methods:
  Fine-tuning: {method: finetune}
  ER: {method: er, er.joined: true}
  DER++: {method: der_pp, der_pp.draws: independent}

settings:
  5 tasks; MLP 100-100; 1 epoch; batch 10: &split {backbone: mlp, mlp.grey: true, normalize: unit}
  20 domains of all images; MLP 100-100; 1 epoch; batch 128: &permuted
    {<<: *split, scenario: permuted, batch_size: 128, replay_batch_size: 128}
  20 domains of all images at random angles to 180; MLP 100-100; 1 epoch; batch 128:
    {<<: *permuted, scenario: rotated}

identity: [method, scenario]
tuned: [lr, replay_batch_size, der_pp.alpha, der_pp.beta]
layouts: {}
