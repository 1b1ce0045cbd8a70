"""Every exported picture puts its dots, roofs, bars and curves where its own axes say that their figures are."""

import base64
import gzip
import itertools
import json
import math
import re
from statistics import linear_regression
from xml.etree import ElementTree

import pytest

from rooftop.plot import figures
from rooftop.plot.figures import COLOURS
from rooftop.plot.pictures import save_picture
from rooftop.roofline import Roof
from rooftop.views.pictures import Picture
from rooftop.views.scene import Ceiling, Mark, Scene, joined
from support import DATA, document, rooftop, sets

H100 = Roof("bf16", 989, 3350, "datasheet")


class Chart:
    """Reads one chart of an SVG as a person would: by the numbers printed on its axes."""

    def __init__(self, svg, place=0, logarithmic=True):
        groups = ElementTree.fromstring(svg).iterfind(".//{*}g[@id]")
        charts = [each for each in groups if each.get("id").startswith("axes_")]
        self.chart, self.logarithmic = charts[place], logarithmic
        self.x_axis_of = charts[-1]  # stacked charts share the lowest one's

    def value(self, axis, position):
        ticks = []
        for tick in (self.x_axis_of if axis == "x" else self.chart).iterfind(".//{*}g[@id]"):
            if tick.get("id").startswith(f"{axis}tick") and (label := tick.find(".//{*}text")) is not None:
                figure = float(label.text.replace(",", ""))
                ticks.append(
                    (float(tick.find(".//{*}use").get(axis)), math.log(figure) if self.logarithmic else figure)
                )
        slope, intercept = linear_regression(*zip(*ticks, strict=True))
        figure = slope * float(position) + intercept
        return math.exp(figure) if self.logarithmic else figure

    def dots(self, fill):
        lines = [each for each in self.chart if each.get("id", "").startswith("line2d")]
        marks = [each for line in lines for each in line.iterfind(".//{*}use") if f"fill: {fill}" in each.get("style")]
        return [(self.value("x", each.get("x")), self.value("y", each.get("y"))) for each in marks]

    def corners(self, style):
        """Returns the corners of each path in that style, as positions on the page."""
        paths = [each for each in self.chart.iterfind("{*}g/{*}path") if re.search(style, each.get("style"))]
        return [re.findall(r"[ML] (\S+) (\S+)", each.get("d")) for each in paths]

    def heights(self, style):
        return [max(self.value("y", y) for _, y in path) for path in self.corners(style)]

    def lines(self, style):
        return [[(self.value("x", x), self.value("y", y)) for x, y in path] for path in self.corners(style)]


def near(places, rel=0.002):
    return [pytest.approx(place, rel=rel) for place in places]


def recorded(name):
    return [
        json.loads(line) for line in gzip.decompress((DATA / "h100" / f"{name}.jsonl.gz").read_bytes()).splitlines()
    ]


def counted(name):
    """Returns each run's FLOP/byte, TFLOPS and GB/s, summed here from the recording's own lines."""
    runs = {}
    for event in recorded(name):
        if event["event"] == "progress":
            runs.setdefault(event["run"], []).append(event)
    totals = [[sum(each.get(key, 0) for each in run) for key in ("flops", "bytes", "seconds")] for run in runs.values()]
    return [(flops / (moved or 1), flops / seconds / 1e12, moved / seconds / 1e9) for flops, moved, seconds in totals]


def plotted(name, folder):
    rooftop("replay", DATA / "h100" / f"{name}.jsonl.gz", "--plot", folder / "p.svg", status=0)
    return (folder / "p.svg").read_text()


def test_each_kind_of_dot_and_every_roof_is_at_its_figures(tmp_path):
    kinds = {"counted": (2, 5), "estimated": (30, 40), "predicted": (100, 300), "straggler": (900, 200)}
    marks = [Mark(kind, *place, kind, H100) for kind, place in kinds.items()]
    marks.append(Mark("mm", 500, 20, "operator", H100, share=0.4))
    scene = Scene(H100, tuple(marks), (Ceiling("measured", 680),), joined(marks[:2]))
    save_picture(Picture("", "", scene), tmp_path / "p.svg")
    chart = Chart((tmp_path / "p.svg").read_text())
    fills = figures.DOT, "#ffffff", figures.MUTED, figures.ALARM, figures.COMPUTE
    assert [dot for fill in fills for dot in chart.dots(fill)] == near([*kinds.values(), (500, 20)])

    (slope,), (flat,) = (chart.lines(f"stroke: {colour}") for colour in (figures.MEMORY, figures.COMPUTE))
    assert [tflops / intensity for intensity, tflops in slope] == near([3.35, 3.35])
    assert [slope[1], flat[0], flat[1][1]] == near([(295.2, 989), (295.2, 989), 989])
    (ceiling,) = chart.lines(f"dasharray.*stroke: {figures.MUTED}")
    assert [ceiling[0], ceiling[-1][1]] == near([(680 / 3.35, 680), 680])
    trail, up_to_the_roof = chart.lines(f"stroke: {figures.DOT}")
    assert trail == near([(2, 5), (30, 40)]) and up_to_the_roof == near([(2, 5), (2, 6.7)])


def test_a_sweeps_dots_are_at_its_counted_rates_and_joined_in_order(tmp_path):
    svg = plotted("batch", tmp_path)
    dots = Chart(svg).dots(figures.DOT)
    assert len(dots) == 5 and dots == near((intensity, tflops) for intensity, tflops, _ in counted("batch"))
    assert Chart(svg).lines(f"stroke: {figures.DOT}") == [near(pair) for pair in itertools.pairwise(dots)]
    assert "Decode of llama-3-8b on the H100" in svg and "batch 512 (28,658 tokens/s)" in svg


def test_quantised_weights_are_bars_of_tokens_under_their_ceilings(tmp_path):
    chart = Chart(plotted("weights", tmp_path), logarithmic=False)
    assert chart.heights(f"fill: {figures.MEMORY}") == near([186, 325, 392], rel=0.004)  # by the H100's own sheet
    assert chart.heights(f"fill: {figures.GRID}") == near([3350 / 15.02, 3350 / 7.52, 3350 / 4.0], rel=0.004)


def test_the_power_wall_has_power_and_clock_beside_the_rate(tmp_path):
    svg = plotted("fill", tmp_path)
    rate, power, clock = (Chart(svg, place, logarithmic=False) for place in range(3))
    assert rate.heights(f"fill: {figures.COMPUTE}") == near(tflops for _, tflops, _ in counted("fill"))
    assert power.heights("fill: #d6336c") == near([700, 456], rel=0.01)
    assert clock.heights("fill: #0e8f9c") == near([1358, 1650], rel=0.025)
    assert [each.heights(f"fill: {figures.GRID}")[0] for each in (rate, power, clock)] == near([989, 700, 1980])


def test_other_peoples_work_is_drawn_over_time(tmp_path):
    svg = plotted("five-jobs", tmp_path)
    (curve,) = Chart(svg, place=1, logarithmic=False).lines(f"stroke: {figures.MEMORY}")
    assert [rate for at, rate in curve if 49.4 < at < 51.6][-1] == pytest.approx(2424, rel=0.02)  # the job in a graph
    assert "estimates from counters" in svg


def test_missing_readings_are_a_gap_in_the_line(tmp_path):
    rows = (f"{1_700_000_000 + at}, 0, {'[N/A]' if 20 <= at < 40 else 300 - at}\n" for at in range(60))
    (tmp_path / "log.csv").write_text("timestamp, index, power.draw [W]\n" + "".join(rows))
    rooftop("replay", tmp_path / "log.csv", "--plot", tmp_path / "p.svg", status=0)
    paths = Chart((tmp_path / "p.svg").read_text()).chart.iterfind("{*}g/{*}path")
    assert [each.get("d").count("M") for each in paths if figures.MEMORY in each.get("style")] == [2]


def test_predictions_are_at_their_figures_under_their_own_roofs(tmp_path):
    flags = [*sets(model="llama-3-8b", batch=16), "--gpu", "h100,a100", "--plot", tmp_path / "p.svg"]
    answers = document("predict", "decode", *flags)["gpus"]
    chart = Chart((tmp_path / "p.svg").read_text())
    for answer, colour in zip(answers, COLOURS[:2], strict=True):
        peak, bandwidth = answer["roof"]["tflops"], answer["roof"]["memory_gb_per_s"] / 1000
        assert chart.dots(colour) == near([(answer["intensity"], answer["intensity"] * bandwidth)])
        ((start, ridge, end),) = chart.lines(f"stroke: {colour}")
        assert [start[1] / start[0], ridge, end[1]] == near([bandwidth, (peak / bandwidth, peak), peak])


def test_the_checks_page_has_its_dots_and_curves_at_what_was_recorded(tmp_path):
    rooftop("check", "--replay", DATA / "h100" / "check.jsonl.gz", "--report", tmp_path / "r.html", status=0)
    pictures = re.findall(r"svg\+xml;base64,([\w+/=]+)", (tmp_path / "r.html").read_text())
    roofline, timeline = map(base64.b64decode, pictures)
    matmul, *_, decode = counted("check")
    dots = Chart(roofline).dots(figures.DOT)
    assert [dots[0], dots[-1]] == near([matmul[:2], decode[:2]])

    events = recorded("check")
    began = next(each["t"] for each in events if each["event"] == "check_began")
    hottest = next(each for each in events if each.get("temperature_c") == 62)
    (rates,), _, (clock,), (heat,) = (
        Chart(timeline, place, logarithmic=False).lines(f"stroke: {figures.MEMORY}") for place in range(4)
    )
    assert [tflops for _, tflops in rates] == near([matmul[1]] * len(rates), rel=0.07)
    assert [min(mhz for _, mhz in clock), max(mhz for _, mhz in clock)] == near([345, 1980])
    assert next(at for at, degrees in heat if degrees > 61.5) == pytest.approx(hottest["t"] - began, abs=0.5)
