# ResNet-18 for ImageNet. The layers are named as timm and torchvision name them, so the weights file is read unchanged.
weights:
  url: https://huggingface.co/timm/resnet18.a1_in1k/resolve/491b427b45c94c7fb0e78b5474cc919aff584bbf/model.safetensors
  sha256: 80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612
dims: {batch: 1}
inputs:
  image: {shape: [batch, 3, 224, 224]}

blocks:
  residual:
    args: {channels: null}
    layers:
      - {name: conv1, op: conv2d, channels: $channels, kernel: 3, padding: 1, bias: false}
      - {name: bn1, op: batch_norm}
      - {op: relu}
      - {name: conv2, op: conv2d, channels: $channels, kernel: 3, padding: 1, bias: false}
      - {name: bn2, op: batch_norm}
      - {op: add, inputs: [bn2, input]}
      - {op: relu}

  halving_residual:
    args: {channels: null}
    layers:
      - {name: conv1, op: conv2d, channels: $channels, kernel: 3, stride: 2, padding: 1, bias: false}
      - {name: bn1, op: batch_norm}
      - {op: relu}
      - {name: conv2, op: conv2d, channels: $channels, kernel: 3, padding: 1, bias: false}
      - {name: bn2, op: batch_norm}
      - {name: downsample.0, op: conv2d, inputs: [input], channels: $channels, kernel: 1, stride: 2, bias: false}
      - {name: downsample.1, op: batch_norm}
      - {op: add, inputs: [bn2, downsample.1]}
      - {op: relu}

  stage:
    args: {channels: null}
    layers:
      - {name: 0, op: halving_residual, channels: $channels}
      - {name: 1, op: residual, channels: $channels}

layers:
  - {name: conv1, op: conv2d, channels: 64, kernel: 7, stride: 2, padding: 3, bias: false}
  - {name: bn1, op: batch_norm}
  - {op: relu}
  - {op: max_pool2d, kernel: 3, stride: 2, padding: 1}
  - {name: layer1, op: residual, channels: 64, repeat: 2}
  - {name: layer2, op: stage, channels: 128}
  - {name: layer3, op: stage, channels: 256}
  - {name: layer4, op: stage, channels: 512}
  - {op: global_avg_pool}
  - {op: flatten}
  - {name: logits, weights: fc, op: linear, features: 1000}
  - {name: scores, op: softmax}
outputs: [logits, scores]
