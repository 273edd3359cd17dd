inputs:
  samples: {shape: [2, 100]}
layers:
  - {name: shaped, op: com.example.Snake, alpha: 2}
