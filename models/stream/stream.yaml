# Follows a slow wave through heavy noise, a frame at a time. fit.py makes the weights.
weights: stream.safetensors
inputs:
  frame: {shape: [1, 4, 1]}    # batch, time, features
  memory: {shape: [1, 1, 32]}  # layers, batch, hidden
layers:
  - {name: rnn, op: gru, inputs: [frame, memory], hidden: 32}
  - {name: clean, op: linear, features: 1}
state:
  memory: rnn.h  # each call starts where the one before ended
