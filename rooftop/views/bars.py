"""Bars against their ceilings, apart from how they are drawn: in a terminal, or as a picture."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from rooftop.common import text
from rooftop.views.results import DeviceResult

Figure = Literal["tflops", "memory_gb_per_s", "tokens_per_s", "bus_gb_per_s"]  # a field of DeviceResult
Ink = Literal["compute", "memory", "interconnect", "power", "clock"]
UNITS: dict[Figure, str] = {
    "tflops": "TFLOPS",
    "memory_gb_per_s": "GB/s",
    "tokens_per_s": "tokens/s",
    "bus_gb_per_s": "GB/s",
}


class Bar(NamedTuple):
    label: str
    value: float | None
    ceiling: float | None
    ink: Ink
    note: str = ""  # what sets its ceiling


class BarChart(NamedTuple):
    title: str
    unit: str
    ceiling_name: str
    bars: tuple[Bar, ...]

    @property
    def top(self) -> float:
        return max((each or 0 for bar in self.bars for each in (bar.value, bar.ceiling)), default=0) or 1


Charts = tuple[BarChart, ...]


def main_figure(results: Sequence[DeviceResult]) -> Figure:
    """Returns the rate that such work is judged by."""
    if any(each.link for each in results):
        return "bus_gb_per_s"
    if all(each.tokens_per_s for each in results):
        return "tokens_per_s"
    if results[0].flops_per_step and len({each.flops_per_step for each in results}) == 1 < len(results):
        return "tflops"  # The same arithmetic on fewer bytes is faster, though it may move no more GB/s.
    streams = all(each.roof.as_roof().side(each.intensity) == "memory" for each in results)
    return "memory_gb_per_s" if streams or not all(each.tflops for each in results) else "tflops"


def ceiling_of(result: DeviceResult, figure: Figure) -> float | None:
    """Returns the most that the roofline, or the link, allows this work."""
    if figure == "bus_gb_per_s":
        return result.link.gb_per_s if result.link else None
    if figure == "tflops":
        return result.roof.as_roof().attainable(result.intensity or 0)
    return result.predicted_tokens_per_s if figure == "tokens_per_s" else result.roof.memory_gb_per_s


def rate_bar(label: str, result: DeviceResult, figure: Figure) -> Bar:
    """Its colour is that of the wall which sets its ceiling."""
    ink: Ink = "memory" if result.roof.as_roof().side(result.intensity) == "memory" else "compute"
    label = f"{label}, shared" if result.shared else label
    note = f"{text.size(result.bytes_per_step)} a step" if figure == "tokens_per_s" and ink == "memory" else ""
    return Bar(label, getattr(result, figure), ceiling_of(result, figure), "interconnect" if result.link else ink, note)


def ceilings_explained(results: Sequence[DeviceResult], figure: Figure) -> str:
    first = results[0]
    if not ceiling_of(first, figure):
        return ""
    if first.link:
        return f"The ceiling is the rate of {first.link.name}, one way."
    sides, source = {each.roof.as_roof().side(each.intensity) for each in results}, first.roof.source
    if sides == {"memory"}:
        return f"A ceiling is what {text.number(first.roof.memory_gb_per_s)} GB/s of memory allows ({source})."
    return f"A ceiling is {'the dense peak' if sides == {'compute'} else 'what the roofline allows'} ({source})."


def rate_chart(title: str, figure: Figure, bars: Sequence[Bar]) -> BarChart:
    chart = BarChart(title, UNITS[figure], "ceiling", tuple(bars))
    if figure != "tflops":
        return chart
    name, scale = text.flops_unit(chart.top)
    scaled = (
        bar._replace(value=bar.value and bar.value * scale, ceiling=bar.ceiling and bar.ceiling * scale) for bar in bars
    )
    return chart._replace(unit=name, bars=tuple(scaled))


def power_charts(results: Sequence[tuple[str, DeviceResult | None]]) -> Charts:
    """These stand beside the rate, to show the power wall."""
    power = [
        Bar(label, each.power_w, each.power_limit_w, "power") if each else Bar(label, None, None, "power")
        for label, each in results
    ]
    clock = [
        Bar(label, each.sm_clock_mhz, each.full_clock_mhz, "clock") if each else Bar(label, None, None, "clock")
        for label, each in results
    ]
    return BarChart("Power", "W", "limit", tuple(power)), BarChart("Clock", "MHz", "full clock", tuple(clock))
