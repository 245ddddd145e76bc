# A calibrated stereo pair under the names that image_pipeline uses. Raw images are rectified by the detector.
/**:
  ros__parameters:
    depth_source: stereo
    image_topic: left/image_raw
    camera_info_topic: left/camera_info
    right_image_topic: right/image_raw
    right_camera_info_topic: right/camera_info
