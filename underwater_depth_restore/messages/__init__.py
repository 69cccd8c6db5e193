"""Conversion between ROS messages and arrays, and matching of messages by stamp. Does not import rclpy."""
