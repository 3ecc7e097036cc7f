# A user's project, as release 0.1 (commit cf1cd89) left it. Nothing in this folder is ever remade.
suite: mine
own:
  methods: [parts/distilled_replay.py]
  selectors: [parts/far_out.py]
  backbones: [parts/mlp.py]
variants:
  gentle: {method: distilled_replay, distilled_replay.weight: 0.1, label: Gentle}
suites:
  mine: {studies: [shapes], on_code_change: keep}
studies:
  shapes:
    settings:
      {dataset: shapes.npz, image_size: 9, crop_padding: 1, backbone: mlp, buffer: 8, tasks: 2,
       class_order: shuffled, epochs: 3, encoder: pixels, encoder_size: 3, anytime: none, augment: true}
    grid: {method: [er, gentle], selector: [far_out, cares]}
    search: {methods: {er: {lr: [0.01, 0.05]}}, seeds: 1}
    tables: [{columns: [selector], metrics: [final_acc]}]
    figures: []
