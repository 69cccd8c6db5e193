"""A node's rate, delay, dropped frames, warnings and timeout reason, on /diagnostics and in the log."""

import math
import statistics
import time
from collections import deque
from collections.abc import Callable

from diagnostic_msgs.msg import DiagnosticArray
from rclpy.node import Node

from ..messages.diagnostics import ERROR, OK, WARN, encode_diagnostics
from ..messages.header import make_header
from .ros import to_message

MESSAGE_TIMEOUT_S = 2.0
MAX_PENDING_COUNT = 30
LOG_PERIOD_S = 10.0
CHANGED_STATUS_LOG_PERIOD_S = 2.0
MAX_DELAY_S = 60  # A larger delay means that the stamps come from a different clock.
WARNING_LIFETIME_S = 3.0
IDLE_MESSAGE = "idle: images arrive, but nothing subscribes to the outputs or to /diagnostics"


class Diagnostics:
    def __init__(
        self, node: Node, get_values: Callable[[], dict[str, object]], get_timeout_reason: Callable[[], str]
    ) -> None:
        self._node = node
        self._get_values = get_values
        self._get_timeout_reason = get_timeout_reason
        self.publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._received_count = 0
        self._processed_count = 0
        self.last_received_time = -math.inf
        self.is_idle = False  # True while no output has a subscriber.
        self._pending_stamps: deque[float] = deque(maxlen=MAX_PENDING_COUNT)
        self._delays_s: list[float] = []
        self._warnings: dict[str, tuple[float, str]] = {}
        self._last_report_time = time.monotonic()
        self._last_output_time = self._last_report_time + MESSAGE_TIMEOUT_S  # Other nodes may still be starting.
        self._last_log_time = -math.inf
        self._logged_state: object = None

    def record_received(self, stamp: float) -> None:
        self._pending_stamps.append(stamp)
        self._received_count += 1
        self.last_received_time = time.monotonic()

    def record_ignored(self) -> None:
        """Record an image received while idle, which counts as neither a dropped frame nor a timeout."""
        self.last_received_time = self._last_output_time = time.monotonic()

    def record_processed(self, stamp: float) -> None:
        self._processed_count += 1
        while stamp in self._pending_stamps:  # Frames received before this one were dropped.
            self._pending_stamps.popleft()
        self._last_output_time = time.monotonic()
        self._delays_s.append(self._node.get_clock().now().nanoseconds / 1e9 - stamp)

    def set_warning(self, key: str, text: str) -> None:
        """Set the warning for `key`. It expires after WARNING_LIFETIME_S unless it is set again."""
        self._warnings[key] = time.monotonic(), text

    def clear_warning(self, key: str) -> None:
        self._warnings.pop(key, None)

    def publish_report(self) -> None:
        now = time.monotonic()
        node_values = self._get_values()  # May add warnings.
        self._warnings = {key: entry for key, entry in self._warnings.items() if now - entry[0] < WARNING_LIFETIME_S}
        warnings = [text for _, text in self._warnings.values()]
        if now - self._last_output_time > MESSAGE_TIMEOUT_S:
            state = "timeout"
            level = ERROR
            text = "; ".join([f"no output: {self._get_timeout_reason()}", *warnings])
        elif self.is_idle and self.last_received_time > now - MESSAGE_TIMEOUT_S:
            state = "idle"
            level = OK
            text = IDLE_MESSAGE
        else:
            state = "running" if self._processed_count else "starting"
            level = WARN if warnings else OK
            text = "; ".join(warnings) or state
        values = self._compute_statistics(now) | node_values
        header = make_header(self._node.get_clock().now().nanoseconds, "")
        fields = encode_diagnostics(header, self._node.get_fully_qualified_name(), level, text, values)
        self.publisher.publish(to_message(DiagnosticArray, fields))
        self._delays_s = []
        self._last_report_time = now
        if state != "starting":
            self._log_status(level, text, values, state, now)

    def _compute_statistics(self, now: float) -> dict[str, object]:
        delay = statistics.median(self._delays_s) if self._delays_s else math.inf
        is_known = abs(delay) < MAX_DELAY_S
        return {
            "rate_hz": f"{len(self._delays_s) / (now - self._last_report_time):.1f}",
            "delay_ms": f"{1000 * delay:.0f}" if is_known else "unknown",
            "received": self._received_count,
            "dropped": max(self._received_count - self._processed_count - len(self._pending_stamps), 0),
        }

    def _log_status(self, level: int, line: str, values: dict[str, object], state: str, now: float) -> None:
        """Log the status every LOG_PERIOD_S, or after CHANGED_STATUS_LOG_PERIOD_S if it has changed."""
        summary = state, set(self._warnings)
        if now - self._last_log_time < (LOG_PERIOD_S if summary == self._logged_state else CHANGED_STATUS_LOG_PERIOD_S):
            return
        self._last_log_time = now
        self._logged_state = summary
        if state == "running":
            line += f" ({', '.join(f'{key} {value}' for key, value in values.items())})"
        if level == OK:
            self._node.get_logger().info(line)
        else:
            self._node.get_logger().warning(line)
