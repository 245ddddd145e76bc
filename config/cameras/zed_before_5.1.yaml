# ros2 launch zed_wrapper zed_camera.launch.py camera_model:=zed2i
/**:
  ros__parameters:
    depth_source: depth
    image_topic: zed/zed_node/rgb/image_rect_color
    camera_info_topic: zed/zed_node/rgb/camera_info
    depth_image_topic: zed/zed_node/depth/depth_registered
    depth_camera_info_topic: zed/zed_node/depth/camera_info
