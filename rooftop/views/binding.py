"""The one sentence on what binds a point, whoever did the work."""

import math
from typing import NamedTuple

from rooftop.common.text import flops, number, percent
from rooftop.roofline import NEAR_ENOUGH, Bound, Point, Roof, share
from rooftop.views.line import Line

_MOVES_MORE = 1.25  # times the bytes that are needed: the counters and the count differ by less than this


class Source(NamedTuple):
    """This says where a point's figures came from. Counted figures need no hedge and no basis."""

    hedge: str = ""  # goes before the figures, such as "about "
    basis: str = ""  # goes after them, in brackets
    cycles: float | None = None  # the share of the cycles that compute, if that is known
    cycles_sentence: str = ""
    moved: float | None = None  # the share of memory bandwidth that the counters saw beside counted work


def _line(bound: Bound, words: str, where: str = "") -> Line:
    lead = f"{bound.capitalize()}-bound {where}".rstrip() + ":"
    return Line(f"{lead} {words}", lead=lead, bound=bound)


def _rounded_up(part: float) -> str:
    steps = 1000 if part <= 0.009 else 100
    return percent(max(1, math.ceil(part * steps)) / steps)


def on_a_roof(point: Point, roof: Roof, bound: Bound, source: Source) -> Line:
    of_peak, of_bandwidth = share(point.tflops, roof.tflops), share(point.memory_gb_per_s, roof.memory_gb_per_s)
    if of_peak is None or of_bandwidth is None:
        rates = f"{flops(point.tflops)} and {number(point.memory_gb_per_s)} GB/s"
        return Line(f"{rates}; this device's roof for {roof.dtype} is unknown.")
    compute, memory = f"{percent(of_peak)} of peak FLOPS", f"{percent(of_bandwidth)} of memory bandwidth"
    moves_more = source.moved is not None and source.moved > _MOVES_MORE * of_bandwidth + 0.02
    if point.at_most:
        compute, memory = f"at most {_rounded_up(of_peak)} of peak FLOPS", source.hedge + memory
    words = f"{memory}, {compute}" if bound in ("memory", "interconnect") else f"{compute}, {memory}"
    if not point.at_most:
        words = source.hedge + words
    if moves_more:
        words = f"{compute}; it needs {memory} but uses {percent(source.moved)}"
    if source.basis:
        words += f" ({source.basis})"
    if bound not in ("compute", "memory"):
        return Line(f"{words[0].upper()}{words[1:]}.") if bound == "unknown" else _line(bound, f"{words}.")
    # The cycles decide the bound. A low clock or a slow pipe makes them worth little of the peak.
    cycles = source.cycles or of_peak
    seems_compute_bound = of_peak >= of_bandwidth
    says_cycles = seems_compute_bound != (bound == "compute") or (bound == "compute" and cycles > 1.25 * of_peak)
    words += ", far under the roof." if max(cycles if says_cycles else of_peak, of_bandwidth) < NEAR_ENOUGH else "."
    return _line(bound, f"{words} {source.cycles_sentence}" if says_cycles and source.cycles else words)


def in_steps(bound: Bound, where: str, steps_per_s: float, of_ceiling: float) -> Line:
    """Says the same of a server, which is judged by its steps. `where` is such as "at batch 3"."""
    possible = number(steps_per_s / of_ceiling)
    if of_ceiling > 1:
        return _line(bound, f"{number(steps_per_s)} steps a second, where the roof allows {possible}.", where)
    far = ", far under the roof" if of_ceiling < NEAR_ENOUGH else ""
    return _line(bound, f"{number(steps_per_s)} of a possible {possible} steps a second{far}.", where)


def on_a_link(link: str, gb_per_s: float | None, rate: float | None, bound: Bound, unit: str = "GB/s") -> Line:
    moved, used = f"{number(gb_per_s)} {unit}", share(gb_per_s, rate)
    if used is None:
        return _line(bound, f"{moved} over {link}, which has no known rate.")
    far = ", far under the roof" if bound == "interconnect" and used < NEAR_ENOUGH else ""
    return _line(bound, f"{moved}, {percent(used)} of {link}'s {number(rate)} GB/s{far}.")
