"""Which GPUs `run` and `sweep` take, on a node that other programs may be using."""

from typing import NamedTuple

from rooftop.cli.output import say
from rooftop.cli.sessions import Local
from rooftop.common import text
from rooftop.session import placement
from rooftop.state import use
from rooftop.state.store import Store
from rooftop.views.results import LeftOut

IF_IN_USE = "Wait for it to end, or add --share to run beside it."


class Claim(NamedTuple):
    devs: tuple[str, ...] = ()  # empty for all that are allowed
    left_out: tuple[LeftOut, ...] = ()


def claim_free(session: Local, needs_several: bool) -> Claim:
    """With too few free, it claims all, so that the run is refused for the GPUs that are in use."""

    def choose(store: Store) -> Claim:
        devices = placement.usable(store.ordered())
        free, taken = use.free(devices), use.in_use(devices)
        if not taken or len(free) < (2 if needs_several else 1):
            return Claim()
        say(text.clean(f"rooftop: {use.describe(taken)} This runs on {use.names(free)} only. Add --share to use all."))
        return Claim(tuple(each.info.dev for each in free), tuple(map(LeftOut.of, taken)))

    return session.with_store(choose)
