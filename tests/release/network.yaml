# The kernels that network.tuning has records for: convolutions, Winograd's algorithm and attention.
weights: network.npz
inputs:
  image: {shape: [1, 3, 56, 56]}
  tokens: {shape: [1, 40, 64]}
layers:
  - {name: stem, op: conv2d, channels: 32, kernel: 3, stride: 2, padding: 1}
  - {op: relu}
  - {name: body, op: conv2d, channels: 32, kernel: 3, padding: 1}
  - {op: relu}
  - {name: depthwise, op: conv2d, channels: 32, kernel: 3, padding: 1, groups: 32}
  - {name: map, op: conv2d, channels: 24, kernel: 1}
  - {name: mixed, op: attention, heads: 2, inputs: [tokens]}
outputs: [map, mixed]
