"""The one judge of a slow clock. Watching and the check both ask it, so that they cannot disagree."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, NamedTuple

from rooftop import roofline
from rooftop.common.text import whole
from rooftop.events import Sample
from rooftop.hardware import throttle
from rooftop.state.devices import DeviceState

SLOWED = 0.10  # of the full clock: a smaller loss is not called one
ACCOUNTS_FOR = 0.75  # of a loss in speed, that a cause must explain to be named
LASTING, _LASTING_SECONDS = 3, 0.9  # samples in a row, and the time that they must span
_OFTEN = 0.05  # of the samples
_RECENT = 16  # samples
_AT_LIMIT = 0.9  # of the power limit: one instant's reading scatters widely around it
_LOAD_HAS_ENDED = 0.6  # of the mean power: at the cap, one instant's reading stays above this
POWER_LAG = 0.95  # seconds by which the mean power trails a change of load
_COOL_C, _COOL_MEMORY_C = 65, 75  # well under the limits of any GPU
_HOT_C, _HOT_MEMORY_C = 75, 85
_SMALL_CARD_W = 200
_FULL_MEMORY_CLOCK = 0.96  # of the maximum; a working GeForce stays up to 3% under it
# Shares of the full clock. The default power limit takes a healthy H100 down to 53%, and a 70 W T4 to 37%.
_NEAR_FULL, _ORDINARY, _ORDINARY_ON_SMALL_CARD, _STUCK = 0.8, 0.45, 0.3, 0.25

Cause = Literal[
    "brake", "thermal", "hardware", "setting", "very_low_limit", "stuck", "low_limit", "false_flag", "cap", "unknown"
]
SLOWDOWNS: tuple[Cause, ...] = ("brake", "thermal", "hardware")
# A change of clock also raises the bare hardware flag, and the start or end of a load can look stuck.
_MUST_LAST: tuple[Cause, ...] = ("hardware", "very_low_limit", "stuck")
_NOTE_AND_ADVICE: dict[Cause, tuple[str, str]] = {  # the most serious first
    "brake": ("power brake", "Check the power supply and cables."),
    "thermal": ("slowed", "Check the cooling."),
    "hardware": ("slowed", "Check the cooling and the power supply."),
    "setting": ("low clock", "nvidia-smi -rgc and -rac undo the setting."),
    "very_low_limit": ("low limit", "nvidia-smi -pl sets the limit."),
    "stuck": ("low clock", "Check the power supply and cables, and reset the GPU."),
    "low_limit": ("low limit", "nvidia-smi -pl sets the limit."),
    "false_flag": ("", ""),
    "cap": ("", ""),  # the default power limit, or another that a healthy GPU meets
    "unknown": ("low clock", "The readings show no cause."),  # only a comparison with other GPUs finds this
}


class SlowClock(NamedTuple):
    """This says what holds a clock down. It is a fault unless its level is "info"."""

    cause: Cause
    level: throttle.Level
    why: str  # a clause, such as "it is at 89 °C"
    mhz: float | None
    full_mhz: float | None  # or what else it is compared with
    is_hot: bool = False

    @property
    def lost(self) -> float:
        return 1 - self.mhz / self.full_mhz if self.mhz and self.full_mhz else 0

    @property
    def note(self) -> str:
        """The note is a word or two for the GPU's row."""
        return "too hot" if self.is_hot else _NOTE_AND_ADVICE[self.cause][0]

    @property
    def advice(self) -> str:
        return _NOTE_AND_ADVICE[self.cause][1]

    @property
    def sentence(self) -> str:
        why = f"thermal slowdown, as {self.why}" if self.is_hot else self.why
        cost = f": {whole(self.mhz)} of {whole(self.full_mhz)} MHz, −{self.lost:.0%}" if self.lost >= 0.01 else ""
        return f"{why[0].upper()}{why[1:]}{cost}."


def full_clock(device: DeviceState) -> float | None:
    """A GeForce's maximum is never reached, so its rated boost stands in."""
    boost = device.roofs.boost_clock_mhz if device.roofs else None
    return boost or device.info.max_sm_clock_mhz


def is_ordinary(device: DeviceState, mhz: float | None) -> bool:
    """Says whether heavy load alone can bring a healthy GPU down to this clock."""
    is_small = (device.info.default_power_limit_w or 0) < _SMALL_CARD_W
    return (roofline.share(mhz, full_clock(device)) or 0) >= (_ORDINARY_ON_SMALL_CARD if is_small else _ORDINARY)


def draws_its_limit(power_w: float | None, limit_w: float | None) -> bool | None:
    """Returns None if either is unknown."""
    return None if power_w is None or not limit_w else power_w >= _AT_LIMIT * limit_w


def is_cool(core_c: float | None, memory_c: float | None) -> bool:
    return core_c is not None and core_c < _COOL_C and (memory_c or 0) < _COOL_MEMORY_C


def is_working(sample: Sample) -> bool:
    """A GPU lowers its own clock at rest, so a low clock means something only in such a sample."""
    says_idle = (sample.throttle or 0) & throttle.IDLE and not throttle.slowdown(sample.throttle)
    return (sample.utilization_pct or 0) >= roofline.STARVED_PCT and not says_idle


def lowered_limit(device: DeviceState, limit_w: float | None) -> str | None:
    """Returns a clause if this power limit is under the default."""
    if not device.is_lowered(limit_w):
        return None
    return f"its power limit is lowered from {whole(device.info.default_power_limit_w)} to {whole(limit_w)} W"


def low_memory_clock(device: DeviceState, mhz: float | None) -> SlowClock | None:
    """Judges the memory's clock under load. At rest, some GPUs lower it themselves."""
    full = device.info.max_memory_clock_mhz
    if not mhz or not full or mhz >= _FULL_MEMORY_CLOCK * full:
        return None
    return SlowClock("unknown", "warn", f"its memory clock was {whole(mhz)} of {whole(full)} MHz", mhz, full)


def _slowdown(reason: throttle.Reason, sample: Sample, mhz: float | None, full: float | None) -> SlowClock:
    """Heat is named only if a temperature bears the flag out."""
    core, memory = sample.temperature_c or 0, sample.memory_temperature_c or 0
    if "thermal" not in reason.name:
        cause: Cause = "brake" if reason.name == "hw_power_brake" else "hardware"
        return SlowClock(cause, reason.level, f"a {reason.words} is on", mhz, full)
    if memory >= max(_HOT_MEMORY_C, core + 10):
        return SlowClock("thermal", reason.level, f"its memory is at {whole(memory)} °C", mhz, full, is_hot=True)
    if core >= _HOT_C:
        return SlowClock("thermal", reason.level, f"it is at {whole(core)} °C", mhz, full, is_hot=True)
    return SlowClock("thermal", reason.level, f"the driver reports a {reason.words}", mhz, full)


def classify(device: DeviceState, sample: Sample, margin: float = 1) -> SlowClock | None:
    """Returns None if nothing in this sample holds the clock down. A margin over 1 counts higher clocks as stuck."""
    mhz, full, mask, limit = sample.sm_clock_mhz, full_clock(device), sample.throttle or 0, sample.power_limit_w
    kept, at_limit = roofline.share(mhz, full), draws_its_limit(sample.power_w, limit)
    is_resting = sample.utilization_pct is not None and sample.utilization_pct < roofline.IDLE_PCT
    is_capped = bool(mask & throttle.POWER_CAP) and not is_resting

    flags = [reason for reason in throttle.reasons(mask) if reason.level != "info"]
    for reason in flags:
        is_doubtful = "thermal" in reason.name and is_cool(sample.temperature_c, sample.memory_temperature_c)
        # Rest or the power cap can explain a low clock beside the software's flag, but not beside the hardware's.
        is_explained = reason.level == "warn" and (is_resting or (is_capped and is_ordinary(device, mhz)))
        if not (is_doubtful and (is_explained or (kept or 0) >= _NEAR_FULL)):
            # At rest the clock is down anyway, unless the hardware forces it lower.
            return _slowdown(reason, sample, None if is_resting and reason.level == "warn" else mhz, full)

    is_set = mask & throttle.CLOCK_SETTING and not mask & (throttle.IDLE | throttle.POWER_CAP)
    if is_set and kept and 1 - kept >= SLOWED:
        return SlowClock("setting", "warn", "a clock setting holds it", mhz, full)
    lowered = lowered_limit(device, limit) if is_capped or (at_limit and not is_resting) else None
    is_under_ordinary = mhz and at_limit is False and not is_ordinary(device, mhz / margin)
    is_too_low = kept and (kept < margin * _STUCK or is_under_ordinary)
    only_draws = bool(device.processes) and not device.other_processes and not device.device_run
    if is_too_low and is_working(sample) and not only_draws:
        why = lowered or "it is stuck at a lower clock than a power cap explains"
        return SlowClock("very_low_limit" if lowered else "stuck", "warn", why, mhz, full)
    if lowered:
        return SlowClock("low_limit", "info", lowered, mhz, full)
    if flags:
        why = f"a thermal flag is set, but it is at only {whole(sample.temperature_c)} °C and its clock is ordinary"
        return SlowClock("false_flag", "info", why, None, full)
    if is_capped:
        draws = "" if at_limit is None else f", at {whole(sample.power_w)} of {whole(limit)} W"
        why = f"at the {whole(limit)} W cap" if at_limit else f"the driver reports a power cap{draws}"
        return SlowClock("cap", "info", why, mhz, full)
    if (others := throttle.reasons(mask)) and not is_resting and kept and kept < 0.99:
        return SlowClock("cap", "info", f"held by a {others[0].words}", mhz, full)
    return None


class Tally:
    """A tally judges many samples of one GPU, in bounded memory, and tells what lasted from what passed."""

    def __init__(self, device: DeviceState, samples: Iterable[Sample] = (), margin: float = 1) -> None:
        self._device, self._margin = device, margin
        self.counts: Counter[Cause | None] = Counter()  # of samples
        self._streaks: Counter[Cause | None] = Counter()
        self._worst: dict[Cause, SlowClock] = {}
        self._lasted: set[Cause] = set()
        self._latest: Cause | None = None
        self._streak, self._streak_began = 0, 0.0
        for sample in samples:
            self.add(sample)

    def add(self, sample: Sample) -> None:
        slow = classify(self._device, sample, self._margin)
        cause = slow.cause if slow else None
        if cause != self._latest:
            self._latest, self._streak, self._streak_began = cause, 0, sample.t
            self._streaks[cause] += 1
        self._streak += 1
        self.counts[cause] += 1
        if slow and cause:
            both = self._worst.get(cause, slow), slow
            self._worst[cause] = max(both, key=lambda each: (each.level == "error", each.lost))
            if cause not in _MUST_LAST or (
                self._streak >= LASTING and sample.t - self._streak_began >= _LASTING_SECONDS
            ):
                self._lasted.add(cause)

    def _is_real(self, cause: Cause) -> bool:
        part = self.counts[cause] / max(1, self.counts.total())
        keeps_returning = cause == "hardware" and self._streaks[cause] >= LASTING and part >= _OFTEN
        return cause in self._lasted or part == 1 or keeps_returning

    @property
    def real(self) -> list[SlowClock]:
        """Lists each cause at its worst, the most serious first."""
        return [self._worst[cause] for cause in _NOTE_AND_ADVICE if self._is_real(cause)]

    @property
    def faults(self) -> list[SlowClock]:
        return [slow for slow in self.real if slow.level != "info"]

    @property
    def prevailing(self) -> SlowClock | None:
        """A third of the samples are enough, since a slowdown comes and goes from one to the next."""
        return next((slow for slow in self.real if 3 * self.counts[slow.cause] >= self.counts.total()), None)

    @property
    def needs_more_samples(self) -> bool:
        return self._latest is not None and self._latest not in self._lasted


def _describes_one_state(device: DeviceState, sample: Sample) -> bool:
    """The cap's flag outlasts a load by 0.4 s, and the mean power trails its start or its end by a second."""
    instant, mean = device.sensors.instant_power_w, sample.power_w
    if not device.load.settled or (instant is not None and mean is not None and instant < _LOAD_HAS_ENDED * mean):
        return False
    is_under_limit = draws_its_limit(mean, sample.power_limit_w) is False
    return not is_under_limit or sample.t - device.load.changed_at >= POWER_LAG


def present(device: DeviceState) -> SlowClock | None:
    """Judges the latest sample. A cause that must last is left out until it has."""
    slow = classify(device, device.sample) if device.sample else None
    if slow and slow.cause in _MUST_LAST:
        recent = Tally(device, [each.sample for each in device.history][-_RECENT:])
        return slow if any(each.cause == slow.cause for each in recent.real) else None
    if slow and slow.cause == "cap" and device.sample and not _describes_one_state(device, device.sample):
        return None
    return slow
