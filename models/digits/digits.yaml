# Reads a handwritten digit. train.py makes the weights.
weights: digits.safetensors
dims: {batch: 1}
inputs:
  image: {shape: [batch, 1, 8, 8]}  # ink, from 0 to 1
layers:
  - {name: conv1, op: conv2d, channels: 16, kernel: 3, padding: 1}
  - {op: relu}
  - {name: conv2, op: conv2d, channels: 32, kernel: 3, padding: 1}
  - {op: relu}
  - {op: max_pool2d, kernel: 2}
  - {op: flatten}
  - {name: head, op: linear, features: 10}
  - {name: scores, op: softmax}
