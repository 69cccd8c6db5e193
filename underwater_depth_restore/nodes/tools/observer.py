"""A node that launches and monitors the depth and restoration nodes, for the demo and the benchmarks."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import rclpy
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import qos_profile_sensor_data

from ...common.errors import InputError
from ..ros import start_ros
from .processes import start_node_process

BEST_EFFORT = qos_profile_sensor_data  # The QoS of most best-effort camera drivers.


class Observer:
    """A node that runs a depth node and a restoration node as child processes in `namespace`."""

    def __init__(self, namespace: str) -> None:
        self.namespace = namespace
        self.processes: dict[str, Any] = {}
        self.node = rclpy.create_node("observer", namespace=namespace)
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)

    @contextmanager
    def start_nodes(self, depth: dict[str, Any], restoration: dict[str, Any], **popen_options: Any) -> Iterator[None]:
        """Run both nodes within this context, with the ROS parameters `depth` and `restoration`."""
        with ExitStack() as stack:
            stack.callback(self.processes.clear)
            for name, parameters in (("depth", depth), ("restoration", restoration)):
                self.processes[name] = stack.enter_context(
                    start_node_process(name, self.namespace, parameters, **popen_options)
                )
            yield

    def spin(self, duration_s: float) -> None:
        """Run callbacks for `duration_s`. Raises InputError if a node process has exited."""
        deadline = time.monotonic() + duration_s
        while True:
            self._executor.spin_once(max(deadline - time.monotonic(), 0))
            if time.monotonic() >= deadline:
                break
        for name, process in self.processes.items():
            if process.poll() is not None:
                raise InputError(f"the {name} node exited with status {process.returncode}")

    def get_memory_mb(self) -> dict[str, float]:
        """Return each node's resident set size, including mapped shared memory."""
        return {
            name: int(self._read_proc_fields(name, "statm")[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
            for name in self.processes
        }

    def get_cpu_time_s(self) -> float:
        """Return the total user and system CPU time of the nodes."""
        ticks = sum(int(count) for name in self.processes for count in self._read_proc_fields(name, "stat")[13:15])
        return ticks / os.sysconf("SC_CLK_TCK")

    def _read_proc_fields(self, name: str, file_name: str) -> list[str]:
        return Path(f"/proc/{self.processes[name].pid}/{file_name}").read_text().split()


@contextmanager
def start_observer() -> Iterator[Observer]:
    """Initialise rclpy and yield an `Observer` in a namespace unique to this process."""
    start_ros([])
    with ExitStack() as stack:
        stack.callback(rclpy.shutdown)
        observer = Observer(f"/uwdr_{os.getpid()}")
        stack.callback(observer.node.destroy_node)
        yield observer
