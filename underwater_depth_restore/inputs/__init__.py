"""Input validation: shapes, units, occlusion masks, image borders and stereo frames."""
