# Nav2's local costmap and collision monitor on the depth node's topics. Merge these into your Nav2 parameters.
# If the node has a namespace, put it before each topic. docs/obstacles.md explains the choices.
local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_link
      rolling_window: true
      width: 10
      height: 10
      resolution: 0.1
      robot_radius: 0.35
      plugins: [obstacle_layer, inflation_layer]
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        # These limits are on z in the global frame, so they must cover every depth. The scan has its own band.
        min_obstacle_height: -11000.0
        max_obstacle_height: 11000.0
        # One source with inf_is_valid would mark free water at the scan's range_max.
        observation_sources: marking_scan clearing_scan
        marking_scan:
          topic: /obstacles/scan
          data_type: LaserScan
          marking: true
          clearing: false
          inf_is_valid: false
          obstacle_max_range: 8.0
          min_obstacle_height: -11000.0
          max_obstacle_height: 11000.0
        clearing_scan:
          topic: /obstacles/scan
          data_type: LaserScan
          marking: false
          clearing: true
          inf_is_valid: true
          obstacle_max_range: 8.0
          raytrace_max_range: 8.0
          min_obstacle_height: -11000.0
          max_obstacle_height: 11000.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        inflation_radius: 0.8

collision_monitor:
  ros__parameters:
    base_frame_id: base_link
    odom_frame_id: odom
    cmd_vel_in_topic: cmd_vel_smoothed
    cmd_vel_out_topic: cmd_vel
    transform_tolerance: 0.3
    source_timeout: 1.0  # At 0, an invalid source would not stop the vehicle.
    polygons: [stop_zone]
    stop_zone:
      type: circle
      radius: 0.7  # From base_link. It must reach more than 0.1 m past the camera.
      action_type: stop
      min_points: 1
    observation_sources: [scan, nearest]
    scan:
      type: scan
      topic: /obstacles/scan
    # An unknown range is outside its limits, which stops the vehicle. A scan's NaN does not.
    nearest:
      type: range
      topic: /obstacles/nearest
