# The model of models/digits, in two files. The build finds the other one, and the weights, through the depfile.
include: blocks.yaml
weights: ../../models/digits/digits.safetensors
inputs:
  image: {shape: [batch, 1, 8, 8]}
layers:
  - {op: features, weights: ""}
  - {name: head, op: linear, features: 10}
  - {name: scores, op: softmax}
