# ros2 launch orbbec_camera gemini2.launch.py, or the file of another model
# The topics are the same with and without depth_registration.
/**:
  ros__parameters:
    depth_source: depth
    image_topic: camera/color/image_raw
    camera_info_topic: camera/color/camera_info
    depth_image_topic: camera/depth/image_raw
    depth_camera_info_topic: camera/depth/camera_info
