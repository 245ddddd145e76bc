version: 1
shape: round
diameter: [0.015, 0.12]
image_share: [0.02, 0.6]
colour: red
reject_bark: false
verify_scene: true
ripe_colour: [200, 50, 35]
min_ripeness: 0.7
method: fruit_net
models:
  fruit_net: ../models/tomato.fruit_net.onnx
