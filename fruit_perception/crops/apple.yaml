version: 1
shape: round
diameter: [0.04, 0.12]
image_share: [0.02, 0.6]
colour: red
reject_bark: true
verify_scene: true
ripe_colour: [175, 45, 50]
min_ripeness: 0.5
method: fruit_net
models:
  fruit_net: ../models/apple.fruit_net.onnx
  fslic_crf: ../models/apple.fslic_crf.npz
