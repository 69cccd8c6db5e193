"""Conversion of sensor messages, live or from a bag, to a frame's pose and priors. Does not import rclpy."""
