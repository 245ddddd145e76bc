# ros2 launch depthai_ros_driver camera.launch.py, or driver.launch.py from depthai-ros v3 on
# By default the driver aligns depth to the colour camera (stereo.i_align_depth).
/**:
  ros__parameters:
    depth_source: depth
    image_topic: oak/rgb/image_raw
    camera_info_topic: oak/rgb/camera_info
    depth_image_topic: oak/stereo/image_raw
    depth_camera_info_topic: oak/stereo/camera_info
