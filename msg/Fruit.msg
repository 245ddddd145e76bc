# One fruit. Lengths are metres.

# 0 until the fruit is tracked. An id is never reused, even after a restart.
uint64 id

# The detector's confidence, from 0 to 1.
float32 score

# The centre, not the surface. The z axis is the long axis; a round fruit has the identity orientation.
# Only the position's 3x3 block of the covariance is estimated; the rest is zero.
geometry_msgs/PoseWithCovariance pose

# Along the pose's axes: x and y are the diameter, z is the length.
geometry_msgs/Vector3 size

# The fraction of the whole outline that is not occluded, from 0 to 1.
float32 visible

# Mean colour of the visible surface.
std_msgs/ColorRGBA colour

# The detector's class, such as apple. It is empty if the method predicts none.
string class_name

# From 0 for unripe to 1 for ripe. It is NaN if it is unknown, as for a crop that ripens green.
float32 ripeness

# The stamp of the last image in which the fruit was located, and that camera's name in `cameras`.
builtin_interfaces/Time last_seen
string camera_name

# The bounding box of the visible part in that image, in rectified pixels.
sensor_msgs/RegionOfInterest box
