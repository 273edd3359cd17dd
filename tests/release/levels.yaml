# levels.tuning has a record for each kernel on AVX2, as the second level of the default target.
weights: levels.npz
inputs:
  image: {shape: [1, 3, 64, 64]}
layers:
  - {name: stem, op: conv2d, channels: 32, kernel: 7, stride: 2, padding: 3, bias: false}
  - {name: down, op: conv2d, channels: 64, kernel: 3, stride: 2, padding: 1, bias: false}
  - {op: global_avg_pool}
  - {op: flatten}
  - {name: head, op: linear, features: 256, bias: false}
