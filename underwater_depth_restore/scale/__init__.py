"""What each sensor says of scale, and the filter that weighs them.

Scale is the log of the metres in one unit of the visual odometry's map.
"""
