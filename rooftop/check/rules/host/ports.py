"""The InfiniBand and RoCE ports are up, as fast as their like, and count no new errors."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from rooftop.check.rules.base import Context, Result
from rooftop.check.rules.host.base import MOUNT_HOST, PASSED_THROUGH, Host, HostRule, slot, with_pass
from rooftop.common.text import first_few, plural, whole
from rooftop.events import Adapter, HostRead, Port

_CABLE = "Have its cable, its transceivers and its switch port checked."
_IF_UNUSED = "If it is not meant to be in use, set check.expect_ports to the number that are."
_ADAPTER = "Look for the adapter's errors in dmesg, and reboot. If it is still missing, have it replaced."
_FEWEST_TO_BE_SURE = 4  # similar ports, among which a single slow one cannot be a second network
_FEWEST_RAILS = 3  # a pair of ports is usually for storage or management, with one to spare


class _Counter(NamedTuple):
    event: str
    full: int  # it stops here


_COUNTERS = {
    "link_downed": _Counter("link failure", 255),
    "link_error_recovery": _Counter("link recovery attempt", 255),
    "symbol_error": _Counter("symbol error", 65535),
    "port_rcv_errors": _Counter("damaged packet", 65535),
}


class _Link(NamedTuple):
    adapter: Adapter
    port: Port

    @property
    def name(self) -> str:
        return self.adapter.name if len(self.adapter.ports) == 1 else f"{self.adapter.name}:{self.port.number}"

    @property
    def is_up(self) -> bool:
        return self.port.state == "ACTIVE" and self.port.physical_state in ("LinkUp", None)

    @property
    def model(self) -> tuple[str | None, str]:
        """A firmware's major version stands for a generation of adapters."""
        return self.port.link_layer, self.adapter.board or (self.adapter.firmware or "").partition(".")[0]

    @property
    def socket(self) -> tuple[str, int]:
        """Which of a card's ports it is. The second is often left without a cable."""
        return (self.adapter.pci_address or "").partition(".")[2], self.port.number


def _links(read: HostRead) -> dict[str, _Link]:
    links = (_Link(adapter, port) for adapter in read.adapters for port in adapter.ports)
    return {link.name: link for link in links}


def _should_be_up(link: _Link, links: list[_Link]) -> bool:
    """A port without a cable looks like one whose link failed, so only its past and its like can tell."""
    like = [each for each in links if each.model == link.model and each.socket == link.socket]
    none_up = not any(each.is_up for each in links if each.port.link_layer == link.port.link_layer)
    return bool(link.port.errors.get("link_downed")) or any(each.is_up for each in like) or (none_up and len(like) > 1)


def _missing_rail(link: _Link, links: list[_Link], gpu_count: int) -> Result | None:
    """A Disabled port is a spare, unless its peers are in use and are too few to give each GPU a port."""
    same_model = [each for each in links if each.model == link.model]
    peers = [each for each in same_model if each.socket == link.socket]
    up = sum(each.is_up for each in same_model)
    if up >= gpu_count or len(peers) < min(_FEWEST_RAILS, gpu_count) or not any(each.is_up for each in peers):
        return None
    counts = f"{up} of the {len(same_model)} ports of its model are up, for {plural(gpu_count, 'GPU')}"
    return Result("warn", f"Port {link.name} is Disabled: only {counts}.", f"{_CABLE} {_IF_UNUSED}")


def _down(link: _Link, before: _Link, links: list[_Link], enough_are_up: bool, gpu_count: int) -> Result | None:
    """None for a port that is unused."""
    port = link.port
    states = ", ".join(filter(None, (port.state, port.physical_state)))
    if port.state is None:
        return Result("skipped", f"The state of port {link.name} can't be read.", "Look at it with ibstat.", True)
    if before.is_up:
        return Result("fail", f"Port {link.name} went down during the check ({states}).", _CABLE)
    if enough_are_up:
        return None
    if port.lost_carrier:
        return Result("warn", f"Port {link.name} has had a link since boot, and has lost it.", _CABLE)
    if port.physical_state == "Disabled":
        return _missing_rail(link, links, gpu_count)
    message, remedy = f"Port {link.name} has no link ({states}).", _CABLE
    if port.state in ("INIT", "ARMED") and port.physical_state == "LinkUp":
        message = f"Port {link.name} has a link, but no subnet manager has brought it up ({states})."
        remedy = "Have the fabric's subnet manager checked."
    return Result("fail" if _should_be_up(link, links) else "warn", message, f"{remedy} {_IF_UNUSED}")


def _rate(link: _Link, before: _Link, links: list[_Link]) -> Iterator[Result]:
    rate, earlier = link.port.gbit_per_s, before.port.gbit_per_s
    rates = [
        each.port.gbit_per_s
        for each in links
        if each.is_up and each.port.gbit_per_s
        if each.model == link.model and each.port.subnet_manager == link.port.subnet_manager
    ]
    if not rate:
        if rates:
            yield Result("skipped", f"The rate of port {link.name} can't be read.", "Look at it with ibstat.", True)
    elif before.is_up and earlier and rate < earlier:
        yield Result("fail", f"Port {link.name} fell from {earlier:g} to {rate:g} Gb/s during the check.", _CABLE)
    elif rate < (best := max(rates)):
        faster = rates.count(best)
        message = f"Port {link.name} runs at {rate:g} Gb/s, against {best:g} Gb/s on {plural(faster, 'similar port')}."
        if link.port.link_layer == "InfiniBand" and faster + 1 == len(rates) >= _FEWEST_TO_BE_SURE:
            yield Result("fail", message, _CABLE)
        else:
            yield Result("warn", message, f"{_CABLE} If it serves a slower network, nothing is wrong.")


def _errors(link: _Link, before: _Link) -> Iterator[Result]:
    for key, counter in _COUNTERS.items():
        count, earlier = link.port.errors.get(key), before.port.errors.get(key)
        if count is None or earlier is None:
            continue
        if count > earlier:
            message = f"Port {link.name} counted {plural(count - earlier, counter.event)} during the check."
            yield Result("fail" if key == "link_downed" else "warn", message, _CABLE)
        elif count == counter.full:
            message = f"The {key} counter of port {link.name} is full at {count:,}, so it can't show new errors."
            yield Result("info", message, "Clear it with perfquery -R, as root.")


def _missing_adapters(host: Host, context: Context) -> Iterator[Result]:
    read = host.last
    names = {adapter.name for adapter in read.adapters}
    if gone := [adapter.name for adapter in host.first.adapters if adapter.name not in names]:
        yield Result("fail", f"{first_few(gone)} disappeared during the check.", _ADAPTER)
        return
    slots = {slot(adapter.pci_address or "") for adapter in read.adapters}
    cards = [path for path in read.pci if path.kind == "infiniband" and path.driver not in PASSED_THROUGH]
    if without := [card.device.address for card in cards if slot(card.device.address) not in slots]:
        message = f"The PCI bus has InfiniBand at {first_few(without)}, which sys/class/infiniband lacks."
        if read.container:
            yield Result("skipped", message, MOUNT_HOST)
        else:
            yield Result("warn", message, "Load the driver (modprobe mlx5_ib), and look for its errors in dmesg.")
    if context.baseline and len(names) < (expected := len(context.baseline.adapters)):
        message = f"{plural(len(names), 'InfiniBand or RoCE adapter')} found, and the baseline has {expected}."
        yield Result("skipped", message, MOUNT_HOST, True) if read.container else Result("fail", message, _ADAPTER)


def _faults(host: Host, context: Context) -> Iterator[Result]:
    yield from _missing_adapters(host, context)
    earlier, links = _links(host.first), list(_links(host.last).values())
    up, expected = sum(link.is_up for link in links), context.limits.expect_ports
    if up < expected:
        yield Result("fail", f"{plural(up, 'active port')} found, and {whole(expected)} expected.", _CABLE)
    unused = []
    for link in links:
        before = earlier.get(link.name, link)
        if link.is_up:
            yield from _rate(link, before, links)
            yield from _errors(link, before)
        elif result := _down(link, before, links, 0 < expected <= up, context.began.gpu_count):
            yield result
        else:
            unused.append(link.name)
    if unused:
        yield Result("info", f"Not in use: {first_few(unused)}.")
    for model in dict.fromkeys(link.model for link in links):
        versions = sorted({each.adapter.firmware for each in links if each.model == model and each.adapter.firmware})
        if len(versions) > 1:
            yield Result("info", f"Adapters of the same model have different firmware: {first_few(versions)}.")


def _kind(port: Port) -> str:
    layer = {"InfiniBand": "InfiniBand", "Ethernet": "RoCE"}.get(port.link_layer or "", "RDMA")
    return f"{layer} at {port.gbit_per_s:g} Gb/s" if port.gbit_per_s else layer


def _judge(host: Host, context: Context) -> list[Result]:
    faults = list(_faults(host, context))
    up = [link.port for link in _links(host.last).values() if link.is_up]
    if not up:
        return faults or [Result("info", "No InfiniBand or RoCE port was found.")]
    kinds = ", ".join(f"{count}× {kind}" for kind, count in Counter(map(_kind, up)).most_common())
    message = f"Active ports: {kinds}."
    if host.was_read_twice and any(port.errors for port in up):
        message += " Their error counts did not grow."
    return with_pass(faults, message)


RULE = HostRule("infiniband", _judge, needs="adapters", about_gpus=False)
