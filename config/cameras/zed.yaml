# ros2 launch zed_wrapper zed_camera.launch.py camera_model:=zed2i
# For the wrapper's version 5.1 and later. For earlier versions, use zed_before_5.1.
/**:
  ros__parameters:
    depth_source: depth
    image_topic: zed/zed_node/rgb/color/rect/image
    camera_info_topic: zed/zed_node/rgb/color/rect/camera_info
    depth_image_topic: zed/zed_node/depth/depth_registered
    depth_camera_info_topic: zed/zed_node/depth/camera_info
