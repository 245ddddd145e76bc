# ros2 launch realsense2_camera rs_launch.py
# With align_depth.enable:=true the driver registers the depth image, and otherwise the detector does.
# A D405's colour topic is image_rect_raw on realsense-ros up to 4.57.2.
/**:
  ros__parameters:
    depth_source: depth
    image_topic: camera/camera/color/image_raw, camera/camera/color/image_rect_raw
    camera_info_topic: camera/camera/color/camera_info
    depth_image_topic: camera/camera/aligned_depth_to_color/image_raw, camera/camera/depth/image_rect_raw
    depth_camera_info_topic: camera/camera/aligned_depth_to_color/camera_info, camera/camera/depth/camera_info
