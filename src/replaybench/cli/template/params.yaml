# `replaybench build` builds this suite, into reports/<suite>/index.html.
suite: first

# Your own files. Each one's name is the name of its method, selector or backbone.
own:
  methods: [methods/margin_replay.py]

suites:
  first:
    studies: [digits]
    note: A demonstration on 1,797 digits, not evidence.
  # Trains only your method: the baselines' records come with the package.
  cifar10:
    studies: [cifar10]
    reuse_baselines: true

studies:
  digits:
    title: Split digits
    # For your own data, give its path as `dataset`.
    settings: {dataset: digits, image_size: 16, backbone: tiny_resnet18, buffer: 50, lr: 0.05}
    grid: {method: [er, er_ace, margin_replay]}
    search: {methods: {margin_replay: {margin_replay.margin: [0.5, 2]}}, seeds: 1}
    seeds: 3
    tables: [{columns: [], metrics: [anytime_acc, final_acc, forgetting]}]
    figures: [{kind: anytime}]
    claims: [{method: margin_replay, beats: all}]

  cifar10:
    extends: cpu_cifar10
    include: [{method: margin_replay}]
    claims: [{method: margin_replay, beats: all}]
