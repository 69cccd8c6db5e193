"""These tests check the contents of the benchmark tables. They set no limit on any duration."""

import math
import os
import signal
import struct
from unittest.mock import Mock

import pytest

from underwater_depth_restore.benchmarks.workload import create_workload, load_frames
from underwater_depth_restore.cli import bench
from underwater_depth_restore.common.tables import format_table

TIMING_COLUMNS = {
    "stages": ["decode JPEG", "track", "network", "fuse", "upsample", "cloud"],
    "python": ["video", "with odometry", "stills", "restoration alone", "video on one core", "CLAHE"],
    "cli": ["raw to bag", "JPEG to bag", "raw to PNG", "raw to video"],
}
NODE_MEASUREMENT_COLUMNS = ["delivered %", "delay ms", "95th ms", "cores", "depth MB", "restoration MB"]
NODE_FRAME_COUNT = 9  # Published per row: 6 x --seconds at 30 Hz.


def assert_measurements_positive(row, label_columns, measurement_columns):
    assert list(row) == ["size", "priors", *label_columns, *measurement_columns]
    assert (row["size"], row["priors"]) == ("96x64", 20)
    for column in measurement_columns:
        assert math.isfinite(row[column]) and row[column] > 0, (column, row)


def test_bench_reports_valid_rows_for_every_interface(uwdr, simulated_dive, monkeypatch):
    # Check the rows before rounding: a stage that takes less than 0.05 ms is printed as 0.0.
    format_table_spy = Mock(wraps=format_table)
    monkeypatch.setattr(bench, "format_table", format_table_spy)
    output = uwdr("bench", simulated_dive, "--sizes", "96x64", "--priors", 20, "--seconds", 0.05)
    *timing_tables, node_rows = (call.args[0] for call in format_table_spy.call_args_list)

    for (interface, columns), (row,) in zip(TIMING_COLUMNS.items(), timing_tables, strict=True):
        assert f"{interface}, ms per frame\n{format_table([row], 1)}\n" in output
        assert_measurements_positive(row, [], columns)

    assert f"nodes\n{format_table(node_rows, 1)}\n" in output
    assert [(row["input"], row["publisher"]) for row in node_rows] == [
        ("raw at 30 Hz", "reliable"),
        ("raw at 30 Hz", "best effort"),
        ("JPEG at 30 Hz", "reliable"),
    ]
    for row in node_rows:
        assert_measurements_positive(row, ["input", "publisher"], NODE_MEASUREMENT_COLUMNS)
        delivered_count = row["delivered %"] * NODE_FRAME_COUNT / 100
        assert delivered_count == pytest.approx(round(delivered_count))
        assert row["delivered %"] <= 100
        assert row["delay ms"] <= row["95th ms"]

    (startup_time_s,) = map(float, output.partition("to the first output:")[2].split())
    assert math.isfinite(startup_time_s) and startup_time_s > 0


def test_node_row_is_derived_from_latencies_and_cpu_time(simulated_dive, monkeypatch):
    from underwater_depth_restore.benchmarks import live

    observer = Mock()
    observer.get_cpu_time_s.side_effect = [10.0, 11.5]
    observer.get_memory_mb.return_value = {"depth": 300.0}
    workload = create_workload(load_frames(simulated_dive), (96, 64), 20)
    driver = live.CameraDriver(observer, workload, compressed=True, reliable=False)
    monkeypatch.setattr(live, "time", Mock(time=lambda: 101.0))
    late_stamp = 92, 0  # Of a frame from the previous interval: it must not be counted.
    driver._pending_stamps.add(late_stamp)
    driver._latencies_s.append(9.0)

    def deliver_frames(_):
        stamps = [(100, 990_000_000), (100, 980_000_000), (100, 880_000_000)]
        driver._pending_stamps.update(stamps)
        for stamp in (late_stamp, *stamps, stamps[0]):
            driver._on_restored(struct.pack("<4xii", *stamp))

    publish_frames = Mock(side_effect=deliver_frames)
    monkeypatch.setattr(driver, "_publish_frames", publish_frames)

    assert driver.measure_interval(2) == {
        "input": "JPEG at 30 Hz",
        "publisher": "best effort",
        "delivered %": pytest.approx(5),
        "delay ms": pytest.approx(20),
        "95th ms": pytest.approx(110),
        "cores": pytest.approx(0.75),
        "depth MB": 300.0,
    }
    publish_frames.assert_called_once_with(60)


def test_sigterm_runs_the_cleanup_that_stops_child_processes(uwdr, monkeypatch):
    cleanup = Mock()

    def receive_sigterm(_):
        try:
            os.kill(os.getpid(), signal.SIGTERM)
        finally:
            cleanup()

    monkeypatch.setattr(bench, "_load_or_simulate_frames", receive_sigterm)
    previous_handler = signal.getsignal(signal.SIGTERM)
    assert "interrupted" in uwdr("bench", status=130)
    cleanup.assert_called_once()
    assert signal.getsignal(signal.SIGTERM) == previous_handler
