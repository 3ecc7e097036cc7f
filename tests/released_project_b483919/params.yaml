suite: mine
own: {methods: [methods/weighted.py]}
suites: {mine: [shapes]}
studies:
  shapes:
    grid: {method: [weighted]}
    settings: {dataset: shapes.npz, image_size: 9, backbone: flatten, tasks: 2, buffer: 8, lr: 0.01, anytime: none}
