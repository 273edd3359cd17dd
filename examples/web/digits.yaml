# Reads a handwritten digit. train.py makes the weights.
weights: digits.safetensors
inputs:
  image: {shape: [1, 1, 28, 28]}  # ink, from 0 to 1, placed as in MNIST
blocks:
  stage:
    args: {channels: null, kernel: 3}
    layers:
      - {name: conv, op: conv2d, channels: $channels, kernel: $kernel}
      - {op: max_pool2d, kernel: 2}
      - {op: relu}
layers:
  - {name: first, op: stage, channels: 16, kernel: 5}
  - {name: second, op: stage, channels: 32}
  - {op: flatten}
  - {name: hidden, op: linear, features: 48}
  - {op: relu}
  - {name: head, op: linear, features: 10}
  - {name: scores, op: softmax}
