# An rgbd_camera sensor with <topic>rgbd_camera</topic>, through ros_gz_bridge. Add use_sim_time:=true.
# The images must have an optical frame as their frame_id, not the link of the sensor.
/**:
  ros__parameters:
    depth_source: depth
    image_topic: rgbd_camera/image
    camera_info_topic: rgbd_camera/camera_info
    depth_image_topic: rgbd_camera/depth_image
    depth_camera_info_topic: rgbd_camera/camera_info
