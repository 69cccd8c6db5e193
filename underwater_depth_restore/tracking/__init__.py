"""Optical flow, and the camera's motion and the scene's shape from tracked features."""
