version: 1
shape: elongated
diameter: [0.025, 0.13]
length: [0.06, 0.35]
image_share: [0.04, 0.6]
colour: purple
ripe_colour: [55, 30, 65]
min_ripeness: 0.5
method: hough_forest
models:
  hough_forest: ../models/eggplant.hough_forest.npz
