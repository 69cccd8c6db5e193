"""Procedural underwater scenes, simulated dives, and synthetic water for in-air RGB-D."""
