"""A vehicle's depth and attitude from a log, aligned with a recording's frames."""
