# The detector's default topic names, for remapping: image, camera_info, right/image and right/camera_info.
/**:
  ros__parameters:
    depth_source: stereo
