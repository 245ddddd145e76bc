version: 1
shape: round
smooth: false
diameter: [0.025, 0.12]
image_share: [0.009, 0.5]
colour: white
remove_sky: true
verify_scene: true
ripe_colour: [235, 235, 230]
min_ripeness: 0.5
method: otsu_elm
