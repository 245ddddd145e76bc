<?xml version="1.0" encoding="UTF-8"?>
<!-- For the process that publishes the images: export FASTDDS_DEFAULT_PROFILES_FILE=/path/to/fastdds.xml
     On Humble and Jazzy the variable is FASTRTPS_DEFAULT_PROFILES_FILE.
     Fast DDS's default shared memory segment is 512 kB, less than one raw VGA image. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>large_shm</transport_id>
      <type>SHM</type>
      <segment_size>33554432</segment_size>
      <port_queue_capacity>2048</port_queue_capacity>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="large_images" is_default_profile="true">
    <rtps>
      <userTransports>
        <transport_id>large_shm</transport_id>
        <transport_id>udp</transport_id>
      </userTransports>
      <useBuiltinTransports>false</useBuiltinTransports>
    </rtps>
  </participant>
</profiles>
