blocks:
  features:
    layers:
      - {name: conv1, op: conv2d, channels: 16, kernel: 3, padding: 1}
      - {op: relu}
      - {name: conv2, op: conv2d, channels: 32, kernel: 3, padding: 1}
      - {op: relu}
      - {op: max_pool2d, kernel: 2}
      - {op: flatten}
