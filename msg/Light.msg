# The brightness and colour of one image, which the lifecycle manager monitors for a persistent change.

std_msgs/Header header

# The fields of fruit_perception.lighting.monitor.LightMeasurement, in order.
float64[] values
