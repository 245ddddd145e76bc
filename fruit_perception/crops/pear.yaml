version: 1
shape: round
diameter: [0.03, 0.12]
image_share: [0.02, 0.6]
colour: green
verify_scene: true
ripe_colour: [185, 180, 80]
method: fruit_net
