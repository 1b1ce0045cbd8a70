"""The one stream: worker pipe, recording, remote protocol and test input.

Stored recordings must stay readable: add fields with defaults and new kinds, and rename nothing.
"""

from typing import TypeAlias, get_args

import msgspec
from msgspec import Struct

from rooftop.events.base import (
    ACCESS_BLOCKED,
    COUNTERS_WARMING,
    CPU,
    FORMAT,
    NO_COUNTERS,
    NO_PERMISSION,
    NOT_ANSWERING,
    NOT_IN_LOG,
    OLD_PYNVML,
    Amount,
    Connection,
    Count,
    Event,
    Header,
    Interval,
    Notice,
    Outcome,
    Params,
    Positive,
    SkippedLine,
    Value,
    now,
)
from rooftop.events.check import (
    CheckBegan,
    CheckEnded,
    Finding,
    HealthJudged,
    Noticed,
    PairTested,
    PeerChecked,
    SoakEnded,
)
from rooftop.events.devices import (
    UNKNOWN_GPU,
    UNREADABLE_NAME,
    Absent,
    Device,
    FailedReading,
    Health,
    HostSample,
    Lost,
    Process,
    Processes,
    Roofs,
    Sample,
    Unwatched,
    Xid,
)
from rooftop.events.host import (
    Adapter,
    HostPart,
    HostRead,
    KernelLog,
    LoggedError,
    PciDevice,
    PciKind,
    PciPath,
    Port,
    RdmaSample,
    RdmaTraffic,
    Unread,
)
from rooftop.events.profile import (
    Activity,
    Baseline,
    CpuUse,
    JobEnded,
    JobNote,
    JobStarted,
    KernelTime,
    Lines,
    LineSamples,
    OperatorTime,
    Parts,
    RunProfiled,
    Source,
    Steps,
    Window,
)
from rooftop.events.runs import (
    MOST_BAD_WORDS,
    BadWord,
    Cause,
    Cost,
    Generated,
    Heartbeat,
    Noted,
    PeerCopied,
    Plan,
    Progress,
    Ready,
    Retuned,
    RunEnded,
    RunStarted,
    Setup,
    Shape,
    Stage,
    TextChange,
    TourBegan,
    TourEnded,
    Traits,
    Verified,
    WorkerEnded,
)
from rooftop.events.servers import ServedWork, Server, ServerEnded, ServerEvent, ServerSample, ServerSilent

__all__ = [
    "ServedWork", "Server", "ServerEnded", "ServerEvent", "ServerSample", "ServerSilent",
    "Absent", "Amount", "AnyEvent", "COUNTERS_WARMING", "CPU", "Cause",
    "CheckBegan", "CheckEnded", "Connection", "Cost", "Count",
    "DECODE_ERRORS", "Device", "Event", "FORMAT", "Generated", "Header", "Health", "Heartbeat", "HostSample",
    "Interval", "KINDS", "Lost", "NO_COUNTERS", "NOT_IN_LOG", "TextChange", "Traits",
    "NOT_ANSWERING", "Notice", "Outcome", "PairTested", "Params", "PeerChecked", "Plan", "Positive", "Process",
    "Processes", "Progress", "Ready", "Retuned", "Roofs", "RunEnded", "RunStarted", "Sample", "Shape", "Stage",
    "Value", "Verified", "WorkerEnded", "Xid", "declared_format", "decode", "encode", "now",
    "Adapter", "HostPart", "HostRead", "KernelLog", "LoggedError", "PciDevice", "PciKind", "PciPath", "Port",
    "FailedReading", "SkippedLine", "UNREADABLE_NAME", "UNKNOWN_GPU", "OLD_PYNVML", "NO_PERMISSION", "ACCESS_BLOCKED",
    "BadWord", "MOST_BAD_WORDS", "Noticed", "SoakEnded", "Finding", "HealthJudged",
    "RdmaSample", "RdmaTraffic", "PeerCopied", "Setup", "Unread", "Unwatched",
    "Activity", "JobEnded", "JobNote", "JobStarted", "KernelTime", "Noted", "OperatorTime", "RunProfiled", "Window",
    "Lines", "LineSamples", "Parts", "Source", "Steps", "Baseline", "TourBegan", "TourEnded", "CpuUse",
]  # fmt: skip

AnyEvent: TypeAlias = (
    Header | Interval | Connection | Notice | Device | Roofs | Sample | Absent | Lost | Xid | Processes
    | HostSample | Health | RunStarted | Retuned | Stage | Ready | Progress | Verified | WorkerEnded
    | RunEnded | CheckBegan | PeerChecked | PairTested | CheckEnded | Heartbeat | Generated
    | Server | ServerSample | ServerSilent | ServerEnded
    | Noticed | SoakEnded | HealthJudged
    | SkippedLine | PeerCopied | HostRead | RdmaSample | Unwatched
    | JobStarted | Window | JobNote | JobEnded | RunProfiled | Noted | Steps | Lines | Baseline
    | TourBegan | TourEnded | CpuUse
)  # fmt: skip
KINDS = frozenset(kind.__struct_config__.tag for kind in get_args(AnyEvent))

_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(AnyEvent)
DECODE_ERRORS = (msgspec.MsgspecError, UnicodeDecodeError, RecursionError)


def encode(message: Struct) -> bytes:
    return _encoder.encode(message) + b"\n"


def decode(line: bytes) -> Event | None:
    """None for a line that is cut, damaged, or of a kind that this version does not know."""
    try:
        event: Event = _decoder.decode(line)
    except DECODE_ERRORS:
        return None
    return event


def declared_format(line: bytes) -> tuple[int, str] | None:
    """A header's format and writer, read loosely, since a newer header may have any other fields."""
    try:
        fields = msgspec.json.decode(line)
    except DECODE_ERRORS:
        return None
    if isinstance(fields, dict) and fields.get("event") == "header" and isinstance(fields.get("format"), int):
        return fields["format"], str(fields.get("version", "of unknown version"))
    return None
