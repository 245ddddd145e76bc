version: 1
shape: round
diameter: [0.025, 0.12]
image_share: [0.02, 0.6]
colour: green
verify_scene: true
ripe_colour: [160, 185, 70]
method: fruit_net
models:
  fruit_net: ../models/apple.fruit_net.onnx
