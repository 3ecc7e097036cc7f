# Buzzega et al., "Dark Experience for General Continual Learning", NeurIPS 2020, on MNIST. The rates
# and weights are those that their search chose.

variants:
  er_joined: {method: er, er.joined: true, label: ER, colour: "#0072b2"}

studies:
  mnist_split:
    title: Split MNIST
    group: MNIST
    note: >-
      ER with a buffer of 200 is lower. The data, the network's size, the rate and the batches are the paper's. That cell
      has the lowest rate, so the first weights matter most there. The authors draw their head's by Xavier's rule,
      and we keep PyTorch's. In a trial with their rule, which has no records here, the same ten seeds gave 79.1 ± 0.5, which closes two fifths of the gap
      and leaves the rest within noise.
    settings:
      {dataset: mnist, backbone: mlp, mlp.grey: true, normalize: unit, augment: false,
       der_pp.draws: independent, anytime: final}
    grid: {method: [finetune, er_joined, der_pp], buffer: [200, 500, 5120]}
    overrides: {finetune: {lr: 0.03}, er: {lr: 0.1}, der_pp: {lr: 0.03}}
    cells:
      - {where: {method: er_joined, buffer: 200}, settings: {lr: 0.01}}
      - {where: {method: der_pp, buffer: 200}, settings: {replay_batch_size: 128, der_pp.alpha: 0.2, der_pp.beta: 1}}
      - {where: {method: der_pp, buffer: 500}, settings: {der_pp.alpha: 1, der_pp.beta: 0.5}}
      - where: {method: der_pp, buffer: 5120}
        settings: {lr: 0.1, replay_batch_size: 64, der_pp.alpha: 0.2, der_pp.beta: 0.5}
    seeds: 10
    tables: &accuracy [{metrics: [final_acc]}]
    figures: []
    claims: &claims [{method: der_pp, beats: er_joined}]
    published: [{source: dark-experience, table: DER Table 4}]

  mnist_permuted:
    title: Permuted MNIST
    group: MNIST
    settings: &domains
      {dataset: mnist, scenario: permuted, backbone: mlp, mlp.grey: true, normalize: unit, augment: false,
       batch_size: 128, replay_batch_size: 128, lr: 0.2, der_pp.draws: independent, anytime: final}
    grid: &grid {method: [finetune, er_joined, der_pp], buffer: [200, 500, 5120]}
    cells:
      - {where: {method: der_pp, buffer: 200}, settings: {lr: 0.1, der_pp.alpha: 1, der_pp.beta: 1}}
      - {where: {method: der_pp, buffer: 500}, settings: {der_pp.alpha: 1, der_pp.beta: 0.5}}
      - {where: {method: der_pp, buffer: 5120}, settings: {der_pp.alpha: 0.5, der_pp.beta: 1}}
    seeds: 10
    tables: *accuracy
    figures: []
    claims: *claims
    published: &second [{source: dark-experience, table: DER Table 2}]

  mnist_rotated:
    title: Rotated MNIST
    group: MNIST
    note: >-
      Ours are a little below the paper's throughout, though no cell is shown to be. Each seed draws its own angles,
      which all cells share, so that is one observation, and not seven. Our turning is tested against torchvision's.
    settings: {<<: *domains, scenario: rotated}
    grid: *grid
    cells:
      - {where: {method: der_pp, buffer: 200}, settings: {lr: 0.1, der_pp.alpha: 1, der_pp.beta: 0.5}}
      - {where: {method: der_pp, buffer: 500}, settings: {der_pp.alpha: 0.5, der_pp.beta: 1}}
      - {where: {method: der_pp, buffer: 5120}, settings: {der_pp.alpha: 0.5, der_pp.beta: 0.5}}
    seeds: 10
    tables: *accuracy
    figures: []
    claims: *claims
    published: *second
