"""How long to wait for the driver: for as long as it makes progress. Slow is not broken."""

import time
from collections.abc import Collection, Mapping

from rooftop.telemetry.activity import Activity

# Seconds for which the driver may be silent in a call that is normally quick. A job's start or end can hold its lock
# for a few, but a snapshot or a passive check must answer soon.
PATIENCE, SHORT_PATIENCE = 10.0, 2.0
CONFIRM_SAMPLES, CONFIRM_INTERVAL = 4, 0.5  # Only more samples can tell a slowdown from a flag that passes.


class DriverWait:
    """Waits are measured from the last answer for any awaited GPU, since the driver's lock makes them take turns."""

    def __init__(self, activity: Mapping[int, Activity], patience: float, slow_call_patience: float) -> None:
        self._activity = activity
        self._patience = patience
        self._slow_call_patience = max(patience, slow_call_patience)
        self._awaited: set[int] = set()
        self._changed_at = 0.0  # when a wait began, or a GPU last finished
        self.stuck: dict[int, float] = {}  # those that were given up, with the time of their last answer

    def is_over(self, unfinished: Collection[int]) -> bool:
        """Call it repeatedly, with the GPUs that have not yet given what is awaited."""
        now = time.monotonic()
        awaited = {index for index in unfinished if self.stuck.get(index) != self._activity[index].answered_at}
        if awaited != self._awaited:
            self._awaited, self._changed_at = awaited, now
        if not awaited:
            return True
        activities = [self._activity[index] for index in awaited]
        silence = now - max(self._changed_at, *(each.answered_at for each in activities))
        in_slow_call = any(each.in_slow_call for each in activities)
        if silence < (self._slow_call_patience if in_slow_call else self._patience):
            return False
        self.stuck |= {index: self._activity[index].answered_at for index in awaited}
        return True
