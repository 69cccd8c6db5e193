"""The base class of all nodes, with parameters declared from settings, and the main loop."""

import gc
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Generic, TypeVar

import rclpy
from rcl_interfaces.msg import FloatingPointRange, IntegerRange, ParameterDescriptor, SetParametersResult
from rclpy.exceptions import ParameterException
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node

from ..common.allocator import reuse_freed_memory
from ..common.errors import InputError
from ..common.options import Option, get_options
from ..common.signals import install_stop_handlers
from ..common.urls import contains_url, redact_url
from ..messages.header import Message
from .dds import use_large_image_profile
from .ros import start_ros
from .subscription import MatchingSubscription

SettingsType = TypeVar("SettingsType")
IDLE_WAIT_S = 0.2  # Wait timeout of a node with no pending work. A message ends the wait early.
POLL_PERIOD_S = 0.1  # Of an extra executor call. Each call rebuilds rclpy's wait set, which is slow.
REFRESH_PERIOD_S = 0.25  # Period at which subscriptions are matched to their publishers.


def _make_descriptor(option: Option) -> ParameterDescriptor:
    # Dynamic typing, because the settings validate types themselves and accept 80 for 80.0 and "0.1, 0.3" for a list.
    descriptor = ParameterDescriptor(
        description=option.help, dynamic_typing=True, additional_constraints=", ".join(option.choices)
    )
    if type(option.default) is float:
        descriptor.floating_point_range = [
            FloatingPointRange(from_value=float(option.min_value or 0), to_value=float(option.max_value or 0))
        ]
    elif type(option.default) is int:
        descriptor.integer_range = [IntegerRange(from_value=option.min_value, to_value=option.max_value)]
    return descriptor


class SettingsNode(Node, Generic[SettingsType]):  # type: ignore[misc]
    """A node whose parameters are the fields of a settings dataclass.

    Callbacks only store messages. `process_pending` runs after the queues are drained, so it gets the newest ones.
    """

    def __init__(self, name: str, settings_type: type[SettingsType]) -> None:
        super().__init__(name)
        values = {option.name: self._declare_option(option) for option in get_options(settings_type)}
        self.settings = settings_type(**values)
        self.add_on_set_parameters_callback(self._on_parameters)
        self.inputs: dict[str, MatchingSubscription] = {}
        self.is_finished = False
        # Timers use the steady clock, so that a paused or missing /clock cannot stop them.
        self.steady_clock = rclpy.clock.Clock(clock_type=rclpy.clock.ClockType.STEADY_TIME)
        self.create_timer(REFRESH_PERIOD_S, self._refresh_subscriptions, clock=self.steady_clock)

    def _declare_option(self, option: Option) -> Any:
        """Declare the parameter for `option`, and return its value.

        A URL is redacted first: any node can read a parameter, and rclpy publishes its value on /parameter_events.
        """
        override = self._parameter_overrides.get(option.name)
        if override and isinstance(url := override.value, str) and contains_url(url):
            self.declare_parameter(option.name, redact_url(url), _make_descriptor(option), ignore_override=True)
            return url
        default = "" if option.default == () else option.default
        return self.declare_parameter(option.name, default, _make_descriptor(option)).value

    def _on_parameters(self, parameters: list[Any]) -> SetParametersResult:
        names = {option.name for option in get_options(self.settings)}
        changes = {parameter.name: parameter.value for parameter in parameters if parameter.name in names}
        try:
            settings = replace(self.settings, **changes)  # type: ignore[type-var]
            self.apply_settings(settings)
        except (InputError, OSError) as error:
            return SetParametersResult(successful=False, reason=str(error))
        self.settings = settings
        return SetParametersResult(successful=True)

    def apply_settings(self, settings: SettingsType) -> None:
        """Apply new `settings`, or raise InputError and change nothing."""
        if settings != self.settings:
            raise InputError(f"the parameters of {self.get_name()} are read-only after startup")

    def subscribe(
        self, name: str, topic_types: dict[str, str], callback: Callable[[Message], None], queue_depth: int
    ) -> None:
        """Create or replace the `MatchingSubscription` called `name`. If `callback` raises InputError, log and skip."""

        def run_callback(message: Message) -> None:
            try:
                callback(message)
            except InputError as error:
                self.report_skipped_message(name, error)

        if name in self.inputs:
            self.inputs[name].set_paused(True)
        self.inputs[name] = MatchingSubscription(self, topic_types, run_callback, queue_depth)

    def report_skipped_message(self, topic: str, error: Exception) -> None:
        self.get_logger().warning(f"skipped a message on {topic}: {error}", throttle_duration_sec=5.0)

    def _refresh_subscriptions(self) -> None:
        for subscription in self.inputs.values():
            subscription.refresh()

    def process_pending(self) -> float:
        """Process stored messages. Returns the maximum seconds to wait for more before the next call."""
        return IDLE_WAIT_S

    def close(self) -> None:
        """Flush and release resources before the node is destroyed."""


def run_node(create_node: Callable[[], SettingsNode[Any]]) -> int:
    """Run the node from `create_node` until it finishes or is interrupted, and return the exit status.

    Invalid settings print a one-line error and give status 1.
    """
    stop_signals = install_stop_handlers()  # Never uninstalled, so a second Ctrl-C during exit is harmless too.
    reuse_freed_memory()
    start_ros()
    try:
        with ExitStack() as stack:
            stack.callback(rclpy.shutdown)
            with use_large_image_profile(sys.argv):
                node = create_node()
            stack.callback(node.destroy_node)
            stack.callback(node.close)
            gc.freeze()  # Otherwise each full garbage collection would scan all of Numba, and stall a frame.
            spin_node(node, stop_signals)
    except (InputError, ParameterException, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


def spin_node(node: SettingsNode[Any], stop_signals: list[int]) -> None:
    """Alternate between `node.process_pending` and draining every subscription, until `stop_signals` is non-empty.

    `executor.spin` would take one message per subscription between frames, so faster sensors would fall behind.
    """
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    next_poll_time = 0.0
    while not stop_signals and not node.is_finished:
        executor.spin_once(node.process_pending())  # Runs one callback, possibly of a timer or /clock.
        if time.monotonic() >= next_poll_time:  # Serves timers and parameter requests even under continuous input.
            executor.spin_once(0)
            next_poll_time = time.monotonic() + POLL_PERIOD_S
        # The image is taken first, so that every message that arrived before it is delivered before it is processed.
        for name in sorted(node.inputs, key=lambda name: name != "image"):
            node.inputs[name].take_pending_messages()
