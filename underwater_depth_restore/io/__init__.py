"""Readers and writers for bags, videos, photographs and result directories. They do not need ROS."""
