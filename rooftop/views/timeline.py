"""Each device's readings over a whole recording, for a picture."""

from collections import defaultdict

from rooftop import events as ev
from rooftop.common.series import Series
from rooftop.state.devices import DeviceState
from rooftop.state.metrics import METRICS
from rooftop.state.store import Store

_KEYS = "tflops", "memory_gb_per_s", "utilization_pct", "power_w", "sm_clock_mhz", "temperature_c"


class Timeline:
    """Call it with each sample, once the store has it."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._began: float | None = None
        self.readings: dict[str, defaultdict[DeviceState, Series]] = {key: defaultdict(Series) for key in _KEYS}

    def __call__(self, sample: ev.Sample) -> None:
        if not (device := self._store.devices.get((sample.host, sample.dev))):
            return
        self._began = sample.t if self._began is None else self._began
        reading = device.history[-1]
        for key, by_device in self.readings.items():
            if (value := METRICS[key].of(reading)) is not None:
                by_device[device].add(max(0, sample.t - self._began), value)
