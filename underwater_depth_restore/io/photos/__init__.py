"""Photograph formats and metadata: HEIC, RAW, ICC profiles, XMP, EXIF and the intrinsics that it implies."""
