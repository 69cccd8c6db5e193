"""Adapting a photograph's XMP packet to the restored image."""

from xml.dom import minidom

from .exif import suppress_exif_errors

MAX_JPEG_XMP_BYTES = 65_504  # One APP1 segment.
PNG_XMP_KEYWORD = b"XML:com.adobe.xmp"
EXTENDED_XMP_PROPERTY = b"HasExtendedXMP"
# These describe how the original's pixels were stored, or data that is not copied. Each matches as a prefix.
STALE_PROPERTIES = (
    "http://ns.adobe.com/tiff/1.0/Orientation",
    "http://ns.adobe.com/tiff/1.0/ImageWidth",
    "http://ns.adobe.com/tiff/1.0/ImageLength",
    "http://ns.adobe.com/exif/1.0/PixelXDimension",
    "http://ns.adobe.com/exif/1.0/PixelYDimension",
    "http://ns.adobe.com/exif/1.0/ColorSpace",
    "http://ns.adobe.com/photoshop/1.0/ICCProfile",
    "http://ns.adobe.com/xmp/note/HasExtendedXMP",
    "http://ns.adobe.com/camera-raw-settings/1.0/",  # An editor would apply these settings to the result.
    "http://ns.adobe.com/hdr-gain-map/1.0/",
    "http://ns.google.com/photos/1.0/container/",
)


def remove_stale_properties(packet: bytes) -> bytes:
    """Return `packet` without STALE_PROPERTIES. It is unchanged if it has none or is not valid XML."""
    with suppress_exif_errors():
        document = minidom.parseString(packet.rstrip(b"\0"))
        is_changed = False
        for element in document.getElementsByTagName("*"):
            for attribute in list(filter(_is_stale, element.attributes.values())):
                element.removeAttributeNode(attribute)
                is_changed = True
            if _is_stale(element) and element.parentNode:
                element.parentNode.removeChild(element)
                is_changed = True
        if is_changed:
            return "".join(node.toxml() for node in document.childNodes).encode()
    return packet


def _is_stale(node: minidom.Node) -> bool:
    return f"{node.namespaceURI}{node.localName}".startswith(STALE_PROPERTIES)
