"""The output of dcgmi dmon, with or without a time put before each line.

This follows DCGM's source and published output. It has not been run beside a live DCGM.
"""

import re
from collections.abc import Iterator

from rooftop.common.errors import Failure
from rooftop.logs import columns, rows
from rooftop.logs.base import CUT, Log
from rooftop.logs.columns import COLUMNS, Column, Match
from rooftop.logs.rows import Row

_NAME = COLUMNS["name"]
_MOST_ACTIVE = 1.2  # these are shares of 1, and DRAM's counts ECC traffic too


def _share(key: str) -> Column:
    return Column(key, 100, _MOST_ACTIVE)


def _bytes_per_s(key: str) -> Column:
    return Column(key, 1e-9, 1e13)


# DCGM's short names, as `dcgmi dmon -l` lists them. Of two that give one reading, the first wins.
_FIELDS = {
    "DRVER": COLUMNS["driver.version"],
    "DVNAM": _NAME,
    "UUID#": COLUMNS["uuid"],
    "PCBID": COLUMNS["pci.bus.id"],
    "PSTAT": COLUMNS["pstate"],
    "POWER": COLUMNS["power.draw"],
    "POWINST": COLUMNS["power.draw"],
    "EPLMT": COLUMNS["power.limit"],
    "PMLMT": COLUMNS["power.limit"],
    "PMDEF": COLUMNS["power.default.limit"],
    "SMCLK": COLUMNS["clocks.sm"],
    "MMCLK": COLUMNS["clocks.mem"],
    "SMMAX": COLUMNS["clocks.max.sm"],
    "DVCCTR": Column("decimal_mask"),
    "TMPTR": COLUMNS["temperature.gpu"],
    "MMTMP": COLUMNS["temperature.memory"],
    "FANSP": COLUMNS["fan.speed"],
    "GPUTL": COLUMNS["utilization.gpu"],
    "GRACT": _share("utilization_pct"),
    "MCUTL": COLUMNS["utilization.memory"],
    "FBUSD": COLUMNS["memory.used"],
    "FBFRE": COLUMNS["memory.free"],
    "FBTTL": COLUMNS["memory.total"],
    "TENSO": _share("tensor_pct"),
    "DRAMA": _share("dram_pct"),
    "FP32A": _share("fp32_pct"),
    "FP64A": _share("fp64_pct"),
    "PCITX": _bytes_per_s("pcie_tx_gb_per_s"),
    "PCIRX": _bytes_per_s("pcie_rx_gb_per_s"),
    "NVLTX": _bytes_per_s("nvlink_tx_gb_per_s"),
    "NVLRX": _bytes_per_s("nvlink_rx_gb_per_s"),
}
_RANKS = {name: rank for rank, name in enumerate(_FIELDS)}

# Before DCGM 2 the first column was headed GPU, and held only the number.
_HEADER = re.compile(r"#\s*(?:(?i:entity)|GPU)((?:\s+[A-Z][A-Z0-9_#]{2,}\w*)+)\s*$")
_UNITS = re.compile(r"(^|[\s,#])(ID|Id)(\s|$)")
_ROW = re.compile(
    r"(?:(?P<stamp>.{1,50}?)[\s,]+)??"
    r"(?P<kind>(?:GPU|SW) \d+ LINK|GPU(?:-C?I)?|vGPU|Switch|Link|CPU|Core|ConnectX)\s+(?P<id>\d+)\s(?P<cells>.*)"
)
_OLD_ROW = re.compile(r"(?P<stamp>)(?P<kind>)(?P<id>\d+)\s(?P<cells>.*)")
_LABEL = re.compile(r"(\d{1,5}|[A-Za-z][\w.-]*): +")  # from pdsh, clush or srun --label
_LONGEST_HEADER = 2000


def _header(line: str) -> re.Match[str] | None:
    return _HEADER.search(line.replace("\xa0", " ")) if len(line) < _LONGEST_HEADER else None


def is_dcgm(head: list[str]) -> bool:
    """By its header, or by its rows if grep has removed that."""
    headers = (found[1].split() for line in head if (found := _header(line)))
    if any(name in _FIELDS or name in ("SMACT", "SMOCC") for names in headers for name in names):
        return True
    return sum(bool(re.match(r"GPU \d+ +[\dN][\d./A ]*$", line)) for line in head) >= len(head) / 2


def _match(heading: str) -> Match | None:
    """--columns may use nvidia-smi's names too. DCGM prints three decimals, and never groups digits."""
    name = heading.upper()
    found = Match(_RANKS[name], _FIELDS[name]) if name in _FIELDS else columns.match(heading)
    return found and Match(found.rank, found.column._replace(may_be_grouped=False))


class Dcgm:
    tool = "dcgmi"

    def __init__(self, log: Log, column_names: str | None) -> None:
        self._log = log
        self._given_names = rows.given_names(column_names) if column_names else []
        if self._given_names and self._given_names[0].lower().strip("#") in ("entity", "gpu", "index"):
            del self._given_names[0]

    def _layout(self, names: list[str]) -> dict[Column, int]:
        layout, unknown = columns.layout(names, _match), columns.not_understood(names, _match)
        if not any(column.is_numeric for column in layout):
            raise Failure(
                f"{self._log.path} has no field that rooftop can show, only {', '.join(names[:12])}. "
                "Record with dcgmi dmon -e 50,100,155,203,1004,1005."
            )
        if unknown:
            self._log.note(f"Fields that rooftop does not read are left out: {', '.join(unknown[:40])}.")
        return layout

    def rows(self) -> Iterator[Row]:
        names = self._given_names
        layout = self._layout(names) if names else {}
        has_gpus = has_others = under_header = False
        for line in self._log.lines():
            if header := _header(line):
                if self._given_names:
                    rows.require_count(self._log, names, len(header[1].split()))
                else:
                    names = header[1].split()
                    layout = self._layout(names)
                under_header = True
                continue
            label = _LABEL.match(line)
            line = line[label.end() if label else 0 :].replace("\xa0", " ")
            row = _ROW.fullmatch(line) or (_OLD_ROW.fullmatch(line) if names and not _UNITS.search(line) else None)
            if not row:
                if under_header and not _UNITS.search(line) and "dmon was stopped" not in line:
                    self._log.skip("it is not a row of dcgmi dmon")
            elif row["kind"] not in ("GPU", ""):
                has_others = True
                self._log.note("Rows of MIG instances, links and the like are left out: only whole GPUs are read.")
            elif not names:
                raise rows.no_header(self._log, len(row["cells"].split()), "--columns POWER,TENSO,DRAMA")
            elif cells := _cells(row, len(names), layout):
                has_gpus = True
                yield Row(self._log.line_number, cells | {COLUMNS["host"]: label[1] if label else ""})
            else:
                self._log.skip(f"it has {len(row['cells'].split())} cells for {len(names)} fields")
        if has_others and not has_gpus:
            raise Failure(
                f"{self._log.path} has no row for a whole GPU, and DCGM does not say which GPU a MIG instance is on. "
                "Record the GPU too, as with dcgmi dmon -i 0."
            )


def _cells(row: re.Match[str], count: int, layout: dict[Column, int]) -> dict[Column, str] | None:
    values = row["cells"].split()
    name_at = next((at for column, at in layout.items() if column.key == _NAME.key), None)
    if name_at is not None and len(values) > count:  # the name is the one cell with spaces in it
        end = name_at + 1 + len(values) - count
        values[name_at:end] = [" ".join(values[name_at:end])]
    if len(values) != count or row["cells"].endswith(CUT):
        return None
    cells = {column: values[at] for column, at in layout.items()} | {COLUMNS["index"]: row["id"]}
    if row["stamp"]:
        cells[COLUMNS["timestamp"]] = row["stamp"].strip("[]:, ")
    return cells
