# An oriented keep-out volume, such as the bin or the gripper.

# The box's centre and axes, in any frame that /tf connects to target_frame. An empty frame_id means target_frame.
geometry_msgs/PoseStamped centre

# Full side lengths, in metres.
geometry_msgs/Vector3 size
