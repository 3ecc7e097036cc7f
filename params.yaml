suite: quick

suites:
  cpu:
    studies: [cpu_cifar10]
    on_code_change: keep

studies:
  cpu_cifar10:
    settings: {dataset: cifar10, buffer: 200}
    grid: {method: [er, er_ace]}
    seeds: 3
