# The fruit of one image. An empty array means that the image was processed and no fruit was located.
# If an image cannot be processed, nothing is published and /diagnostics gives the reason.

# The image's stamp, and the frame of the poses.
std_msgs/Header header

Fruit[] fruits
