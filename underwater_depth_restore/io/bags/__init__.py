"""Reading and writing ROS bags with the rosbags library."""
