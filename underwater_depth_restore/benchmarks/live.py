"""Benchmark of the live nodes. The publisher has Fast DDS's default settings, like a typical camera driver."""

import subprocess
import time
from contextlib import AbstractContextManager
from itertools import cycle
from typing import Any

import numpy as np
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, PointCloud2

from ..common.errors import InputError
from ..messages.camera_info import encode_camera
from ..messages.clouds import encode_cloud
from ..messages.header import make_header
from ..messages.images import encode_image, encode_jpeg
from ..nodes.ros import to_message
from ..nodes.tools.observer import BEST_EFFORT, Observer, start_observer
from ..settings import Settings
from .workload import Workload

STARTUP_TIMEOUT_S = 120.0
DRAIN_TIME_S = 0.5  # Time allowed for in-flight frames to arrive.
ANNOUNCEMENT_PERIOD_S = 3.0  # Default DDS discovery announcement period. Node starts are randomised over it.
SOAK_INTERVAL_S = 60


class CameraDriver:
    """Publishes a workload's frames and landmarks in a loop, and records the latency of each restored image."""

    def __init__(
        self, observer: Observer, workload: Workload, compressed: bool, reliable: bool = True, rate: int = 0
    ) -> None:
        """`rate` is in Hz. 0 is 30, or 3 for an image much larger than 1080p."""
        self._observer = observer
        self._compressed = compressed
        self._reliable = reliable
        self.rate = rate or (30 if workload.depth.size < 3e6 else 3)
        message_type, encode = (CompressedImage, encode_jpeg) if compressed else (Image, encode_image)
        qos = 10 if reliable else BEST_EFFORT
        header = make_header(0, "camera")
        self._images = cycle([to_message(message_type, encode(header, frame.rgb)) for frame in workload.frames])
        self._cloud = to_message(PointCloud2, encode_cloud(header, workload.points))
        self._image_publisher = observer.node.create_publisher(
            message_type, "image/compressed" if compressed else "image", qos
        )
        self._camera_info = to_message(CameraInfo, encode_camera(header, workload.camera))
        self._camera_info_publisher = observer.node.create_publisher(CameraInfo, "camera_info", qos)
        self._landmark_publisher = observer.node.create_publisher(PointCloud2, "priors/points", 10)
        observer.node.create_subscription(Image, "restored/image", self._on_restored, 10, raw=True)
        self._latencies_s: list[float] = []
        self._pending_stamps: set[tuple[int, int]] = set()  # Of this interval's frames that have not been restored.

    def _on_restored(self, data: bytes) -> None:
        sec, nanosec = np.frombuffer(data, "<i4", 2, 4).tolist()  # Read the stamp without deserialising the image.
        if (sec, nanosec) in self._pending_stamps:
            self._pending_stamps.remove((sec, nanosec))
            self._latencies_s.append(time.time() - sec - nanosec / 1e9)

    def _start_interval(self) -> None:
        self._latencies_s.clear()
        self._pending_stamps.clear()

    def run_nodes(self, settings: Settings) -> AbstractContextManager[None]:
        restoration_parameters = {"compressed": self._compressed, "threads": settings.threads}
        depth_parameters = {**restoration_parameters, "model": settings.model, "device": settings.device}
        return self._observer.start_nodes(depth_parameters, restoration_parameters, stderr=subprocess.DEVNULL)

    def _publish_frames(self, frame_count: int) -> None:
        start_time = time.monotonic()
        for index in range(frame_count):
            image = next(self._images)
            image.header.stamp = self._cloud.header.stamp = self._observer.node.get_clock().now().to_msg()
            self._pending_stamps.add((image.header.stamp.sec, image.header.stamp.nanosec))
            if self._cloud.width:
                self._landmark_publisher.publish(self._cloud)
            self._camera_info.header.stamp = image.header.stamp
            self._camera_info_publisher.publish(self._camera_info)
            self._image_publisher.publish(image)
            self._observer.spin(start_time + (index + 1) / self.rate - time.monotonic())

    def wait_for_output(self) -> float:
        """Publish frames until a restored image arrives. Return the elapsed time in seconds."""
        start_time = time.monotonic()
        self._start_interval()
        while not self._latencies_s:
            if time.monotonic() - start_time > STARTUP_TIMEOUT_S:
                raise InputError(
                    f"timed out after {STARTUP_TIMEOUT_S:g} s waiting for the nodes to publish restored/image"
                )
            self._publish_frames(1)
        return time.monotonic() - start_time

    def measure_interval(self, seconds: float) -> dict[str, Any]:
        """Publish for `seconds`, and return a row of delivery rate, latency, CPU load and memory use."""
        self._start_interval()
        frame_count = max(round(self.rate * seconds), 1)
        start_cpu_time_s = self._observer.get_cpu_time_s()
        self._publish_frames(frame_count)
        self._observer.spin(DRAIN_TIME_S)
        median_ms, p95_ms = (1000 * np.percentile(self._latencies_s or [np.nan], [50, 95])).tolist()
        return {
            "input": f"{'JPEG' if self._compressed else 'raw'} at {self.rate} Hz",
            "publisher": "reliable" if self._reliable else "best effort",
            "delivered %": 100 * len(self._latencies_s) / frame_count,
            "delay ms": median_ms,
            "95th ms": p95_ms,
            "cores": (self._observer.get_cpu_time_s() - start_cpu_time_s) * self.rate / frame_count,
            **{f"{name} MB": size for name, size in self._observer.get_memory_mb().items()},
        }


def _measure_nodes(
    workload: Workload, settings: Settings, compressed: bool, reliable: bool, durations_s: list[float], rate: int
) -> list[dict[str, Any]]:
    """Return one row per element of `durations_s`, after a one-second warm-up."""
    with start_observer() as observer:
        driver = CameraDriver(observer, workload, compressed, reliable, rate)
        with driver.run_nodes(settings):
            driver.wait_for_output()
            return [driver.measure_interval(seconds) for seconds in (1, *durations_s)][1:]


def time_nodes(workload: Workload, settings: Settings, seconds: float, rate: int) -> list[dict[str, Any]]:
    return [
        row
        for compressed, reliable in ((False, True), (False, False), (True, True))
        for row in _measure_nodes(workload, settings, compressed, reliable, [6 * seconds], rate)
    ]


def run_soak_test(
    workload: Workload, settings: Settings, minutes: int, reliable: bool, rate: int
) -> list[dict[str, Any]]:
    rows = _measure_nodes(workload, settings, False, reliable, [SOAK_INTERVAL_S] * minutes, rate)
    return [{"minute": minute, **row} for minute, row in enumerate(rows, 1)]


def time_startup(workload: Workload, settings: Settings, start_count: int) -> list[float]:
    """Return the seconds from node launch to the first restored image, for each start. The camera keeps running."""
    startup_times_s = []
    with start_observer() as observer:
        driver = CameraDriver(observer, workload, False)
        for delay_s in np.random.default_rng(0).uniform(0, ANNOUNCEMENT_PERIOD_S, start_count):
            observer.spin(DRAIN_TIME_S + delay_s)
            with driver.run_nodes(settings):
                startup_times_s.append(driver.wait_for_output())
    return startup_times_s
