"""Output writers: a directory of images, a video, a bag or a single image."""
