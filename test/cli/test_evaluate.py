import json
import re

import cv2
import numpy as np
import pytest
from scenes import encode_srgb_image, make_colour_patches, make_depth_ramp, make_underwater_image

from underwater_depth_restore.io.images import write_depth, write_image


def test_methods_are_compared_and_scene_names_are_escaped(uwdr, tmp_path):
    for scene in ("=cmd", "<script>b"):
        write_image(tmp_path / "set" / scene / "rgb/a.png", make_underwater_image())
        write_image(tmp_path / "set" / scene / "reference/a.png", encode_srgb_image(make_colour_patches()))
        write_depth(tmp_path / "set" / scene / "depth/a.npy", make_depth_ramp())
        write_depth(tmp_path / "external" / scene / "a.npy", 2 * make_depth_ramp())
    options = "--prior-source random --prior-counts 50 0 --baselines nearest-prior clahe udcp ulap --caps 10"
    command = (
        "evaluate",
        tmp_path / "set",
        "-o",
        tmp_path / "out",
        "--depth-from",
        f"other={tmp_path}/external",
        *options.split(),
    )

    def read_abs_rel():
        rows = json.loads((tmp_path / "out/results.json").read_text())["depth"]
        return {(row["method"], row["priors"]): row["abs_rel"] for row in rows if row["scene"] == "all"}

    assert "true depth at random points" in uwdr(*command)
    assert read_abs_rel()["other", ""] == pytest.approx(1)
    assert read_abs_rel()["umdepth", "50"] < 0.05 < read_abs_rel()["umdepth", "0"]
    report_html = (tmp_path / "out/report.html").read_text()
    assert (
        "<script" not in report_html
        and "&lt;script&gt;b" in report_html
        and "http" not in report_html.replace("base64", "").split("<img")[0]
    )
    assert "\n'=cmd" in (tmp_path / "out/summary.csv").read_text()
    uwdr(*command, status=1)
    assert "aligned to the truth's median" in uwdr(*command, "--overwrite", "--align")
    assert read_abs_rel()["other", ""] == pytest.approx(0, abs=1e-6)


def test_ground_truth_in_bag_is_not_used_as_prior(uwdr, simulated_dive, tmp_path):
    disable_sensor_options = [
        argument
        for name in ("odometry", "points", "range", "dvl", "pressure", "imu")
        for argument in (f"--{name}-topic", "none")
    ]
    assert "Priors: none" in uwdr("evaluate", simulated_dive, "-o", tmp_path, "--stride", 4, *disable_sensor_options)
    assert json.loads((tmp_path / "results.json").read_text())["depth"][0]["frames"] == 45


def test_paper_option_sets_protocol_and_reports_published_results(uwdr, tmp_path):
    write_image(tmp_path / "set/rgb/a.png", make_underwater_image())
    write_depth(tmp_path / "set/depth/a.npy", make_depth_ramp())
    command = "evaluate", tmp_path / "set", "-o", tmp_path / "out", "--baselines", "nearest-prior", "--overwrite"
    output = uwdr(*command, "--paper", "umdepth")
    results = json.loads((tmp_path / "out/results.json").read_text())
    report_html = (tmp_path / "out/report.html").read_text()
    model_row, baseline_row = results["depth"]
    assert results["protocol"]["threshold_base"] == 1.5 and model_row["priors"] == "200" and model_row["ms"] > 0
    assert "full test sets" in output and "0.747" in output and "--paper umdepth" in report_html
    assert (
        f"<b>{min(model_row['abs_rel'], baseline_row['abs_rel']):.3f}</b>" in report_html
        and 'alt="depth scale"' in report_html
    )
    assert all(
        f"<figcaption>{name}<" in report_html for name in ("truth", "umdepth, 200 priors", "nearest-prior, 200 priors")
    )
    assert "UniDepth V2" in uwdr(*command, "--paper", "benchmark", "--caps", 3)
    (model_row, _) = json.loads((tmp_path / "out/results.json").read_text())["depth"]
    assert (model_row["priors"], model_row["cap_m"]) == ("0", "3")


@pytest.fixture
def evaluate(uwdr, tmp_path):
    """A function that evaluates one frame with ground truth `make_depth_ramp()`.

    It returns the command's output, the depth rows and the HTML report.
    """
    write_image(tmp_path / "set/rgb/a.png", make_underwater_image())
    write_depth(tmp_path / "set/depth/a.npy", make_depth_ramp())

    def run_evaluate(*options, status=0):
        command = "evaluate", tmp_path / "set", "-o", tmp_path / "out", "--overwrite", "--caps", 10
        output = uwdr(*command, *options, status=status)
        if status:
            return output, None, None
        rows = json.loads((tmp_path / "out/results.json").read_text())["depth"]
        return output, rows, (tmp_path / "out/report.html").read_text()

    return run_evaluate


@pytest.mark.parametrize("file_name", ["a.npy", "a.png"])
def test_exact_disparity_scores_zero(evaluate, tmp_path, file_name):
    (tmp_path / "relative").mkdir()
    if file_name == "a.npy":
        write_depth(tmp_path / "relative/a.npy", 7 / make_depth_ramp() - 3)
    else:
        cv2.imwrite(
            str(tmp_path / "relative/a.png"), np.rint(65535 * (1 / make_depth_ramp() - 0.2) / 0.8).astype(np.uint16)
        )
    write_depth(tmp_path / "shifted/a.npy", 1 / (2 / make_depth_ramp() + 0.5))
    options = "--disparity-from", tmp_path / "relative", "--depth-from", tmp_path / "shifted"
    output, rows, _ = evaluate("--model", *options)
    assert "a scale and a shift" in output
    assert {row["method"]: row["abs_rel"] for row in rows} == pytest.approx({"relative": 0, "shifted": 0}, abs=1e-4)


def test_anticorrelated_predictions_are_rejected(evaluate, tmp_path):
    write_depth(tmp_path / "inverse/a.npy", 1 / make_depth_ramp())
    for options in ((), ("--align",), ("--align-inverse",)):
        output, *_ = evaluate("--model", "--depth-from", tmp_path / "inverse", *options, status=1)
        assert "anticorrelated" in output and "use --disparity-from" in output
    assert "use --depth-from" in evaluate("--model", "--disparity-from", tmp_path / "set/depth", status=1)[0]
    assert not (tmp_path / "out").exists()
    write_depth(tmp_path / "constant/a.npy", np.full((12, 16), 2.0))
    assert evaluate("--model", "--depth-from", tmp_path / "constant")[1][0]["abs_rel"] > 0.3


def test_duplicate_prediction_directory_names_are_rejected(evaluate, tmp_path):
    directories = tmp_path / "set/depth", tmp_path / "other/depth"
    assert "are named depth" in evaluate("--depth-from", *directories, status=1)[0]


def test_report_separates_series_and_prior_counts(evaluate):
    counts = 100, 50, 20, 10, 4
    _, rows, report_html = evaluate(
        "--prior-source", "random", "--prior-counts", *counts, "--baselines", "nearest-prior"
    )
    legend = {label: colour for colour, label in re.findall(r'stroke="(#\w+)"[^>]*/></svg> ([^<]+)<', report_html)}
    assert len(set(legend.values())) == len(rows) == 10
    lines = re.findall(r'<polyline [^>]*stroke="(#\w+)"[^>]*><title>([^<]+)<', report_html)
    assert len(lines) == 20 and all(legend[label] == colour for colour, label in lines)
    groups = re.findall("<tbody>(.*?)</tbody>", report_html)[: len(counts)]
    for count, group in zip(counts, groups, strict=True):
        min_abs_rel = min(row["abs_rel"] for row in rows if row["priors"] == str(count))
        assert group.count("<tr>") == 2 and f"<b>{min_abs_rel:.3f}</b>" in group


def test_sigma_coverage_is_reported_only_without_alignment(evaluate):
    _, (model, baseline), report_html = evaluate("--prior-source", "random", "--baselines", "nearest-prior")
    assert 0 < model["within_1_sigma"] <= model["within_2_sigma"] <= 1 and "within_2_sigma" in report_html
    assert "within_1_sigma" not in baseline
    assert "within_1_sigma" not in evaluate("--align")[1][0]
