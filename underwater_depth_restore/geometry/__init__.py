"""Cameras, calibration and rigid transforms."""
