"""The evaluation report: JSON, CSV and a self-contained HTML page."""

import base64
import colorsys
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from html import escape
from pathlib import Path

import numpy as np

from ..common.arrays import Array
from ..common.files import escape_undecodable_bytes, has_text_prefix, write_all_atomic
from ..common.tables import format_cell, format_csv, get_column_names
from ..depth.preview import PREVIEW_RANGE_M, colourise_depth
from ..messages.images import encode_jpeg
from .gallery import Gallery
from .papers import PUBLISHED_DISCLAIMER, Paper
from .scoring import Evaluation
from .summary import ALL_SCENES, GAUSSIAN_COVERAGE, Row, format_label, group_comparable_rows, is_best, summarise_rows

REPORT_PAGE_NAME = "report.html"
# Each report file's name, and the prefix of its content, by which `is_report_file` recognises it.
REPORT_FILE_PREFIXES = {
    REPORT_PAGE_NAME: '<!doctype html><html lang="en"><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width">',
    "results.json": '{\n "input": ',
    "summary.csv": "scene,method,priors,",
    "frames.csv": "method,priors,scene,frame,",
}
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555")
DASH_PATTERNS = ("none", "7 5", "1 5")  # Each pattern is used for len(COLOURS) series.
GOLDEN_ANGLE = 0.382  # In turns. Hues at this spacing never repeat.
MAX_CHART_POINTS = 400
BOLD_CAPTION = "Bold marks the best figure in each block of rows, which have the same cap and prior count."
COVERAGE_CAPTION = (
    "within_1_sigma and within_2_sigma are the fractions of true depths within 1 and 2 sigma of the prediction. "
    "A calibrated Gaussian sigma gives {within_1_sigma} and {within_2_sigma}; less is overconfident."
).format(**GAUSSIAN_COVERAGE)
SCALE_TICKS_M = (0.5, 1, 2, 3, 5, 10)
STYLESHEET = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1b2733; max-width: 1100px; margin: 2em auto; padding: 0 1em }
h1 { overflow-wrap: anywhere } .scroll { overflow-x: auto } summary { cursor: pointer; margin: .5em 0 }
table { font-size: 14px; border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .45em; border-bottom: 1px solid #d9e0e6; text-align: right } .text { text-align: left }
td { white-space: nowrap } tbody { border-top: 2px solid #8795a1 } .key svg { width: 34px; height: 10px }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(320px, 1fr)); gap: 1.5em }
svg { width: 100%; max-width: 540px; font-size: 12px } .key { margin-right: 1.2em; display: inline-block }
.slider { position: relative; max-width: 900px }
.slider img, .slider input, figure img { width: 100%; display: block; margin: 0 }
.slider img + img { position: absolute; top: 0; clip-path: inset(0 0 0 var(--split, 50%)) }
.strip { display: grid; grid-template-columns: repeat(4, 1fr); gap: 6px }
.scale { position: relative; max-width: 512px; padding-bottom: 1.5em } .scale img { width: 100%; display: block }
.scale span { position: absolute; transform: translateX(-50%) }
figure { margin: 0 } figcaption { color: #566 }
"""


def write_report(
    output_directory: Path, title: str, evaluation: Evaluation, statements: list[str], paper: Paper | None
) -> None:
    """Write the files of REPORT_FILE_PREFIXES to `output_directory`, with `statements` as the report's notes."""
    depth = summarise_rows(evaluation.depth_rows)
    colour = summarise_rows(evaluation.colour_rows)
    results = {
        "input": title,
        "notes": statements,
        "protocol": asdict(evaluation.protocol),
        "depth": depth,
        "colour": colour,
        "published": [row for table in paper.tables for row in table] if paper else [],
        "abs_rel_by_range": evaluation.compute_error_by_range(),
    }
    texts = {
        REPORT_PAGE_NAME: _render_page(title, evaluation, statements, depth, colour, paper),
        "results.json": json.dumps(results, indent=1),
        "summary.csv": format_csv(depth + colour),
        "frames.csv": format_csv(evaluation.depth_rows + evaluation.colour_rows),
    }
    write_all_atomic({output_directory / name: escape_undecodable_bytes(text).encode() for name, text in texts.items()})


def is_report_file(path: Path) -> bool:
    return has_text_prefix(path, REPORT_FILE_PREFIXES[path.name])


def _render_page(
    title: str, evaluation: Evaluation, statements: list[str], depth: list[Row], colour: list[Row], paper: Paper | None
) -> str:
    notes = "".join(f"<li>{escape(line)}</li>" for line in statements)
    parts = [f"<h1>{escape(title)}</h1><ul>{notes}</ul>"]
    if depth:
        has_coverage = not GAUSSIAN_COVERAGE.keys().isdisjoint(get_column_names(depth))
        caption = f"{BOLD_CAPTION} {COVERAGE_CAPTION}" if has_coverage else BOLD_CAPTION
        parts += [
            "<h2>Depth</h2>",
            _render_summary_tables(depth),
            f"<p>{caption}</p>",
            _render_depth_charts(evaluation),
        ]
    if colour:
        parts += ["<h2>Colour</h2>", _render_summary_tables(colour)]
    if paper:
        parts += [
            f"<h2>Published in {paper.title}</h2><p>{PUBLISHED_DISCLAIMER} {paper.remark}</p>",
            *map(_render_table, paper.tables),
        ]
    parts += _render_comparisons(evaluation.gallery)
    parts += _render_examples(evaluation.gallery, evaluation.methods[0].name)
    head = f"<title>{escape(title)}</title><style>{STYLESHEET}</style>"
    return f"{REPORT_FILE_PREFIXES[REPORT_PAGE_NAME]}{head}</head><body>{''.join(parts)}</body></html>"


def _render_depth_charts(evaluation: Evaluation) -> str:
    rows = [row for row in evaluation.depth_rows if row["cap_m"] == f"{max(evaluation.protocol.caps):g}"]
    time_series = defaultdict(list)
    for row in rows:
        time_series[format_label(row)].append((row["time"] - rows[0]["time"], row["abs_rel"]))
    time_axis = "frame" if isinstance(rows[0]["time"], int) else "seconds"
    styles = {label: _get_line_style(index) for index, label in enumerate(time_series)}
    legend = "".join(
        f'<span class="key"><svg viewBox="0 0 34 10"><path d="M2 5H32" {style}/></svg> {escape(label)}</span>'
        for label, style in styles.items()
    )
    charts = _render_chart(evaluation.compute_error_by_range(), styles, "true depth, m") + _render_chart(
        time_series, styles, time_axis
    )
    return f'<h3>AbsRel against range and over time</h3><div class="charts">{charts}</div><p>{legend}</p>'


def _get_line_style(index: int) -> str:
    """SVG stroke attributes for the series at `index`. No two series have the same colour."""
    if index < len(COLOURS):
        colour = COLOURS[index]
    else:
        rgb = colorsys.hls_to_rgb(index * GOLDEN_ANGLE % 1, 0.28 + 0.24 * (index % 2), 0.85)
        colour = "#" + bytes(round(255 * value) for value in rgb).hex()
    dashes = DASH_PATTERNS[index // len(COLOURS) % len(DASH_PATTERNS)]
    return f'fill="none" stroke="{colour}" stroke-dasharray="{dashes}" stroke-width="2" stroke-linecap="round"'


def _render_examples(gallery: Gallery, method: str) -> Iterator[str]:
    if gallery.before_after:
        name, before, after = gallery.before_after
        slider_script = "this.parentNode.style.setProperty('--split', this.value + '%')"
        yield f'<h2>Before and after: {escape(name)}</h2><div class="slider">'
        yield _render_image(before, "input") + _render_image(after, "restored")
        yield f'<input type="range" aria-label="Split" oninput="{slider_script}"></div>'
    if gallery.worst_examples:
        yield f"<h2>Worst frames of {escape(method)}</h2>"
    for example in gallery.worst_examples:
        yield f"<h3>{escape(example.name)}: {example.caption}</h3>{_render_image_row(example.images)}"


def _render_comparisons(gallery: Gallery) -> Iterator[str]:
    yield "<h2>Side by side</h2>"
    if any(frame.depth for frame in gallery.comparisons):
        yield _render_depth_scale()
    for frame in gallery.comparisons:
        yield f"<h3>{escape(frame.name)}</h3>{_render_image_row(frame.depth)}{_render_image_row(frame.colour)}"


def _render_depth_scale() -> str:
    near, far = PREVIEW_RANGE_M
    bar = _render_image(colourise_depth(np.tile(np.geomspace(near, far, 512), (14, 1))), "depth scale")
    marks = "".join(
        f'<span style="left:{100 * np.log(depth_m / near) / np.log(far / near):.1f}%">{depth_m:g} m</span>'
        for depth_m in SCALE_TICKS_M
    )
    return f'<div class="scale">{bar}{marks}</div><p>Black is open water, or unknown.</p>'


def _render_image_row(images: dict[str, Array]) -> str:
    figures = (
        f"<figure>{_render_image(rgb, name)}<figcaption>{escape(name)}</figcaption></figure>"
        for name, rgb in images.items()
    )
    return f'<div class="strip">{"".join(figures)}</div>'


def _render_summary_tables(rows: list[Row]) -> str:
    scenes = [row for row in rows if row["scene"] != ALL_SCENES]
    overall = _render_table(
        [{name: cell for name, cell in row.items() if name != "scene"} for row in rows if row["scene"] == ALL_SCENES]
    )
    return overall + (f"<details><summary>By scene</summary>{_render_table(scenes)}</details>" if scenes else "")


def _render_table(rows: list[Row]) -> str:
    names = get_column_names(rows)

    def render_row(tag: str, cells: list[str]) -> str:
        """`cells` must already be escaped as HTML."""
        attributes = (' class="text"' if name in ("scene", "method", "data set") else "" for name in names)
        content = "".join(
            f"<{tag}{attribute}>{cell}</{tag}>" for attribute, cell in zip(attributes, cells, strict=True)
        )
        return f"<tr>{content}</tr>"

    def render_cell(row: Row, name: str, group: list[Row]) -> str:
        return ("<b>{}</b>" if is_best(row, name, group) else "{}").format(escape(format_cell(row.get(name))))

    def render_group(group: list[Row]) -> str:
        return "".join(render_row("td", [render_cell(row, name, group) for name in names]) for row in group)

    body = "".join(f"<tbody>{render_group(group)}</tbody>" for group in group_comparable_rows(rows))
    heading = render_row("th", [name.replace("within_", "within_<wbr>") for name in names])
    return f'<div class="scroll"><table><thead>{heading}</thead>{body}</table></div>'


def _render_image(rgb: Array, text: str) -> str:
    jpeg = base64.b64encode(encode_jpeg({}, rgb, 85)["data"]).decode()
    return f'<img alt="{escape(text)}" src="data:image/jpeg;base64,{jpeg}">'


def _compute_ticks(maximum: float) -> Array:
    """Return axis ticks from 0 to at least `maximum`, at a step of 1, 2 or 5 times a power of ten."""
    min_step = max(maximum, 1e-3) / 5
    power = 10 ** np.floor(np.log10(min_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step)
    return np.asarray(np.arange(np.ceil(max(maximum, 1e-3) / step) + 1) * step)


def _render_chart(series: dict[str, list[tuple[float, float]]], styles: dict[str, str], axis: str) -> str:
    """Return an SVG line chart. `series` maps labels to (x, AbsRel) points, and `styles` to SVG attributes."""
    lines = {
        label: np.array([part.mean(axis=0) for part in np.array_split(points, min(len(points), MAX_CHART_POINTS))])
        for label, points in series.items()
    }
    xs, ys = (_compute_ticks(maximum) for maximum in np.concatenate(list(lines.values())).max(axis=0))
    origin = np.array([50, 230])
    scale = np.array([430 / xs[-1], -215 / ys[-1]])
    parts = [f'<text x="265" y="268" text-anchor="middle">{axis}</text>']
    parts += [f'<text x="{50 + x * scale[0]:.0f}" y="248" text-anchor="middle">{x:g}</text>' for x in xs]
    for y, height in zip(ys, 230 + ys * scale[1], strict=True):
        parts.append(
            f'<path d="M50 {height:.0f}H480" stroke="#d9e0e6"/>'
            f'<text x="44" y="{height + 4:.0f}" text-anchor="end">{y:g}</text>'
        )
    for label, line in lines.items():
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in origin + np.r_[line[:1], line] * scale)
        parts.append(f'<polyline points="{points}" {styles[label]}><title>{escape(label)}</title></polyline>')
    return f'<svg viewBox="0 0 500 275" role="img" aria-label="AbsRel against {axis}">{"".join(parts)}</svg>'
