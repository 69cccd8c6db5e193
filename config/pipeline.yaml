# Copy this file, change what you need, and pass it as params_file:=. docs/nodes.md lists every parameter.
/**/depth_node:
  ros__parameters:
    model: umdepth
    device: cpu
    # Without tf, set the sensor poses in the body frame: x, y, z in metres, then roll, pitch, yaw in radians.
    # camera_mount: [0.2, 0.0, 0.05, 0.0, 0.44, 0.0]  # Looking forwards, 25 degrees down.
    # range_mount: [0.0, 0.0, -0.1, 0.0, 1.5708, 0.0]  # Looking down.
    # dvl_mount: [-0.1, 0.0, -0.1, 3.1416, 0.0, 0.0]  # Looking down.

/**/restoration_node:
  ros__parameters:
    water_type: auto
    # veiling_light: [0.02, 0.2, 0.3]
