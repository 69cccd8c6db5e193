"""Message definitions for writing bags, and for reading bags that store none, such as Humble's."""

import inspect
from functools import cache

from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore

from ...sensors.table import SENSORS


@cache
def get_typestore_with_sensors(distribution: Stores = Stores.ROS2_JAZZY) -> Typestore:
    """Return the standard message types of `distribution`, and the non-standard types of SENSORS."""
    store = get_typestore(distribution)
    for sensor in SENSORS:
        if sensor.message_definition:
            store.register(get_types_from_msg(inspect.cleandoc(sensor.message_definition), sensor.message_type))
    return store


def get_legacy_typestore() -> Typestore:
    """Return the types for a bag without definitions. Distributions after Humble store them in the bag."""
    return get_typestore_with_sensors(Stores.ROS2_HUMBLE)


@cache
def build_typestore(definition: str, type_name: str, is_ros1: bool) -> Typestore:
    """Return a typestore for `type_name` from `definition`, its stored `.msg` text.

    `definition` may be empty, or may omit the types that it refers to, as BlueOS's does.
    """
    if not definition:
        return get_legacy_typestore()
    standard_types = {} if is_ros1 else get_typestore_with_sensors().fielddefs
    store = get_typestore(Stores.EMPTY)
    store.register(standard_types | get_types_from_msg(definition, type_name))
    return store
