"""Point clouds, scans and the nearest obstacle, for planners."""
