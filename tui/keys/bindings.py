"""The one table of keys. Dispatch, the footer and the help all read it, and list keys in its order."""

import sys
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple, TypeVar

from rooftop.tui.keys import counters, ending, load, pace, processes, profile, saving, viewing
from rooftop.tui.model.ui import Screen, UiState

T = TypeVar("T")
Action = Callable[[UiState], None]
Scope = Screen | Literal["overlay", "details", "playback"]  # the help and the details lie over a screen

DASHBOARD: set[Scope] = {"dashboard"}
REPLAY: set[Scope] = {"replay"}
PLAYBACK: set[Scope] = {"replay", "playback"}  # also in the replay of a profile
PROFILE: set[Scope] = {"profile"}
CHECK: set[Scope] = {"check"}
TOUR: set[Scope] = {"tour"}
OVERLAY: set[Scope] = {"overlay"}
DETAILS: set[Scope] = {"details"}
WATCHING = DASHBOARD | REPLAY
EVERYWHERE = WATCHING | CHECK | TOUR | OVERLAY

_WORKLOAD_DIGITS = "123456789"
_CHAPTER_DIGITS = "1234567890"
_PASSED_BY_DETAILS = set("s []a+=-")  # to the screen under the list; none of them starts load
_A_LIFETIME = 1e10  # seconds: a seek this long reaches either end


class Hint(NamedTuple):
    """An entry in the footer. In its label, and in the help's, {workloads} stands for the digits that start one."""

    label: str
    words: str
    when: Callable[[UiState], bool] = lambda _: True


class Binding(NamedTuple):
    scopes: set[Scope]
    actions: Mapping[str, Action]  # by key: a printable character, or Textual's name for it
    help: tuple[str, str] | None  # label and words
    footer: tuple[Hint, ...] = ()


def _each(action: Callable[[UiState, T], None], arguments: Mapping[str, T]) -> dict[str, Action]:
    """One action for several keys, each with its own argument."""

    def with_argument(argument: T) -> Action:
        return lambda ui: action(ui, argument)

    return {key: with_argument(argument) for key, argument in arguments.items()}


def _numbered(digits: str, first: int = 0) -> dict[str, int]:
    return {digit: index for index, digit in enumerate(digits, first)}


def _running(ui: UiState) -> bool:
    return not ui.replay and any(host.active_run for host in ui.view.store.hosts.values())


def _not_running(ui: UiState) -> bool:
    return not _running(ui)


def _choosing_workload(ui: UiState) -> bool:
    return ui.shows_workload and not _running(ui)


def _in_overview(ui: UiState) -> bool:
    return ui.view.overview


def _on_one_of_several(ui: UiState) -> bool:
    return not ui.view.overview and len(ui.view.store.devices) > 1


def _can_switch_device(ui: UiState) -> bool:
    return _in_overview(ui) or _on_one_of_several(ui)


def _offers_details(ui: UiState) -> bool:
    return ui.screen in WATCHING and not ui.overlay and not _running(ui)


def _offers_help(ui: UiState) -> bool:
    return ui.screen in WATCHING or ui.overlay is not None


def _has_ranks(ui: UiState) -> bool:
    return bool(ui.profile and ui.profile.profile and len(ui.profile.profile.ranks) > 1)


def _job_runs(ui: UiState) -> bool:
    job = ui.session.store.job
    return bool(job and not job.ended and not job.started.attached)


def _has_operators(ui: UiState) -> bool:
    return bool(ui.profile and ui.profile.rows)


def _has_lines(ui: UiState) -> bool:
    return bool(ui.profile and ui.profile.profile and ui.profile.profile.lines)


def _has_report(ui: UiState) -> bool:
    return bool(ui.check and ui.check.report)


def _in_summary(ui: UiState) -> bool:
    return bool(ui.tour and ui.tour.at_end)


def _in_chapter(ui: UiState) -> bool:
    return not _in_summary(ui)


def _autoplaying(ui: UiState) -> bool:
    return bool(ui.tour and ui.tour.auto)


_UP_DOWN = {"up": -1, "down": 1}
_LEFT_RIGHT = {"left": -1, "right": 1}
_PAGES = {"pageup": -1, "pagedown": 1}
_ENDS = {"home": -sys.maxsize, "end": sys.maxsize}
_PLUS_MINUS = {"+": 1, "=": 1, "-": -1}

# The first binding that has the key, and whose scope is on the screen, takes it.
# fmt: off
BINDINGS = (
    Binding(DETAILS, {"escape": processes.clear_filter_or_close}, None),
    Binding(OVERLAY, {"escape": viewing.close_overlay}, None, (Hint("Esc", "back"),)),
    Binding(DETAILS, _each(processes.move_cursor, _UP_DOWN | _ENDS), ("↑ ↓", "choose a process")),
    Binding(DETAILS, _each(processes.move_by_page, _PAGES), ("PgUp/Dn", "a page back, forward")),
    Binding(DETAILS, _each(processes.sort_by_next, _LEFT_RIGHT), ("← →", "sort by another column"),
            (Hint("←→", "sort"),)),
    Binding(DETAILS, {"r": processes.reverse}, ("r", "reverse the order"), (Hint("r", "reverse"),)),
    Binding(DETAILS, {"/": processes.start_typing}, ("/", "filter: text, user:, gpu:"), (Hint("/", "filter"),)),
    Binding(DETAILS, {"k": ending.ask_to_end}, ("k", "end your own process"),
            (Hint("k", "end", lambda ui: not ui.replay and not ui.events_in_focus),)),
    Binding(DETAILS, {"tab": processes.switch_focus}, ("Tab", "processes, or events"),
            (Hint("Tab", "events", lambda ui: not ui.events_in_focus),
             Hint("Tab", "processes", lambda ui: ui.events_in_focus))),
    Binding(DETAILS, {"enter": processes.fold}, ("Enter", "hide or show a job's ranks"), (Hint("Enter", "ranks"),)),
    Binding(DETAILS, {"u": processes.toggle_user_at_cursor}, ("u", "only this user's"), (Hint("u", "this user"),)),
    Binding(DETAILS, {"l": profile.sample_process}, ("l", "sample its lines of Python"), (Hint("l", "lines"),)),
    Binding(OVERLAY, _each(viewing.scroll_overlay, _UP_DOWN), None, (Hint("↑↓", "scroll"),)),

    Binding(DASHBOARD, _each(load.start_workload, _numbered(_WORKLOAD_DIGITS)), ("{workloads}", "start a workload"),
            (Hint("{workloads}", "start", _choosing_workload),)),
    Binding(DASHBOARD, {"s": load.stop_workload}, ("s", "stop it"), (Hint("s", "stop", _running),)),
    Binding(DASHBOARD, _each(load.choose_knob_or_device, _UP_DOWN), ("↑ ↓", "choose a knob")),
    Binding(DASHBOARD, _each(load.turn_knob, _LEFT_RIGHT), ("← →", "turn it, live"),
            (Hint("↑↓←→", "knobs", _running),)),
    Binding(DASHBOARD, {" ": viewing.toggle_freeze}, ("Space", "freeze the display")),
    Binding(DASHBOARD, _each(pace.change_interval, _PLUS_MINUS), ("+ -", "sampling interval")),
    Binding(DASHBOARD, {"g": counters.toggle}, ("g", "sample counters, or stop"),
            (Hint("g", "counters", lambda ui: ui.offers_counters),
             Hint("g", "release counters", lambda ui: ui.session.counters and _not_running(ui)))),

    Binding(PLAYBACK, {" ": pace.toggle_pause}, ("Space", "pause"), (Hint("Space", "pause"),)),
    Binding(PLAYBACK, _each(pace.seek, {"left": -10, "right": 10}), ("← →", "seek 10 s"), (Hint("←→", "seek"),)),
    Binding(REPLAY, _each(pace.seek, {"down": -60, "up": 60}), ("↓ ↑", "seek a minute")),
    Binding(REPLAY, _each(pace.seek, {"pagedown": -3600, "pageup": 3600}), ("PgDn/Up", "seek an hour")),
    Binding(PLAYBACK, _each(pace.seek, {"home": -_A_LIFETIME, "end": _A_LIFETIME}), ("Home End", "to either end")),
    Binding(PLAYBACK, _each(pace.change_speed, _PLUS_MINUS), ("+ -", "speed"), (Hint("+-", "speed"),)),

    Binding(WATCHING, {"p": viewing.pin}, ("p", "pin the dot"), (Hint("p", "pin", _running),)),
    Binding(WATCHING, {"a": viewing.toggle_overview}, ("a", "all GPUs, or one"),
            (Hint("a", "all GPUs", _on_one_of_several),)),
    Binding(WATCHING, {"enter": viewing.open_device}, ("Enter", "open the chosen GPU"),
            (Hint("Enter", "open", _in_overview),)),
    Binding(WATCHING, _each(viewing.select_next, {"[": -1, "]": 1}), ("[ ]", "previous, next GPU"),
            (Hint("[ ]", "GPU", _can_switch_device),)),
    Binding(DASHBOARD, _each(viewing.select_by_page, _PAGES), ("PgUp/Dn", "8 GPUs back, forward")),
    Binding(WATCHING, {"c": viewing.clear_pins_and_trails}, ("c", "clear pins and trail"),
            (Hint("c", "clear", _running),)),
    Binding(WATCHING, {"d": viewing.assume_next_dtype}, ("d", "dtype of other programs")),
    Binding(WATCHING, {"w": saving.save_picture}, ("w", "save the roofline as PNG"), (Hint("w", "save", _running),)),

    Binding(PROFILE, _each(profile.move, _UP_DOWN), ("↑ ↓", "choose a row")),
    Binding(PROFILE, _each(profile.move, {"pageup": -10, "pagedown": 10}), ("PgUp/Dn", "ten rows")),
    Binding(PROFILE, {"enter": profile.open_or_close}, ("Enter", "show shapes, then kernels"),
            (Hint("Enter", "open", _has_operators),)),
    Binding(PROFILE, _each(profile.sort_by_next, {"s": 1, "S": -1}), ("s S", "sort by another column"),
            (Hint("s", "sort", _has_operators),)),
    Binding(PROFILE, _each(profile.choose_rank, {"[": -1, "]": 1}), ("[ ]", "previous, next rank"),
            (Hint("[ ]", "rank", _has_ranks),)),
    Binding(PROFILE, {"e": lambda ui: profile.toggle_pane(ui, "advice")}, ("e", "all the findings"),
            (Hint("e", "findings"),)),
    Binding(PROFILE, {"l": lambda ui: profile.toggle_pane(ui, "lines")}, ("l", "all the lines"),
            (Hint("l", "lines", _has_lines),)),
    Binding(PROFILE, {"o": lambda ui: profile.toggle_pane(ui, "output")}, ("o", "the job's output")),
    Binding(PROFILE, {"t": profile.save_window}, ("t", "save a trace for Perfetto"),
            (Hint("t", "trace", lambda ui: _job_runs(ui) and not ui.replay),)),
    Binding(PROFILE, {"w": saving.save_picture}, ("w", "save the roofline as PNG"), (Hint("w", "save"),)),
    Binding(PROFILE, {"escape": profile.go_back}, ("Esc", "back"),
            (Hint("Esc", "back", lambda ui: bool(ui.profile and ui.profile.attached)),)),
    Binding(PROFILE, {"?": lambda ui: viewing.toggle_overlay(ui, "help")}, None, (Hint("?", "help"),)),
    Binding(PROFILE, {"ctrl+z": viewing.ask_to_suspend}, ("Ctrl-Z", "suspend; the job runs on")),
    Binding(PROFILE, {"q": profile.quit_or_ask, "ctrl+c": profile.quit_or_ask}, ("q", "quit (Ctrl-C too)"),
            (Hint("q", "quit"),)),

    Binding(CHECK, {"s": load.stop_check}, ("s", "stop the check"),
            (Hint("s", "stop", lambda ui: not _has_report(ui)),)),
    Binding(CHECK, _each(viewing.scroll_report, _UP_DOWN), ("↑ ↓", "scroll the report"),
            (Hint("↑↓", "scroll", _has_report),)),
    Binding(CHECK, {"w": saving.save_check}, ("w", "save the report as HTML"),
            (Hint("w", "save as HTML", _has_report),)),

    Binding(TOUR, _each(load.step_chapter, _LEFT_RIGHT | _UP_DOWN | _PAGES | {"enter": 1}),
            ("← →", "previous, next chapter"),
            (Hint("←→", "chapter", _in_chapter), Hint("←", "back", _in_summary))),
    Binding(TOUR, _each(load.go_to_chapter, _numbered(_CHAPTER_DIGITS, first=1)), ("1-9 0", "go to that chapter")),
    Binding(TOUR, _each(load.go_to_chapter, {"home": 0}), ("Home", "how to read the picture")),
    Binding(TOUR, {"end": load.go_to_summary}, ("End", "the summary")),
    Binding(TOUR, {" ": load.toggle_autoplay}, ("Space", "play by itself, or pause"),
            (Hint("Space", "pause", lambda ui: _in_chapter(ui) and _autoplaying(ui)),
             Hint("Space", "play", lambda ui: _in_chapter(ui) and not _autoplaying(ui)))),
    Binding(TOUR, {"h": load.switch_to_h100}, None,
            (Hint("h", "on an H100", lambda ui: bool(ui.tour and ui.tour.offers_recording)),)),
    Binding(TOUR, {"r": load.repeat_chapter}, ("r", "this chapter again"), (Hint("r", "again", _in_chapter),)),
    Binding(TOUR, {"w": saving.save_picture}, ("w", "save the picture as PNG"),
            (Hint("w", "save", _in_chapter), Hint("w", "save the picture", _in_summary))),

    Binding(EVERYWHERE, {"e": lambda ui: viewing.toggle_overlay(ui, "details")}, ("e", "processes, links, events"),
            (Hint("e", "processes", _offers_details),)),
    Binding(DASHBOARD, {"k": load.start_check}, ("k", "check the node"), (Hint("k", "check", _not_running),)),
    Binding(DASHBOARD, {"t": load.start_tour}, ("t", "take the tour"), (Hint("t", "tour", _not_running),)),
    Binding(REPLAY, {"t": load.show_recorded_tour}, None, (Hint("t", "tour", lambda ui: bool(ui.recorded_tour)),)),
    Binding(WATCHING, {"escape": viewing.back_to_opening_view}, ("Esc", "back"),
            (Hint("Esc", "back", _choosing_workload),)),
    Binding(CHECK | TOUR, {"escape": load.leave_check_or_tour}, ("Esc", "back to the dashboard"),
            (Hint("Esc", "dashboard"),)),
    Binding(EVERYWHERE, {"?": lambda ui: viewing.toggle_overlay(ui, "help")}, None, (Hint("?", "help", _offers_help),)),
    Binding(EVERYWHERE, {"ctrl+z": viewing.ask_to_suspend}, ("Ctrl-Z", "suspend; stops any load")),
    Binding(EVERYWHERE, {"q": viewing.ask_to_quit, "ctrl+c": viewing.ask_to_quit}, ("q", "quit (Ctrl-C too)"),
            (Hint("q", "quit"),)),
)
# fmt: on


def _overlay_scopes(ui: UiState) -> set[Scope]:
    if ui.overlay == "details":
        return OVERLAY | DETAILS
    return OVERLAY if ui.overlay else set()


def _screen_scopes(ui: UiState) -> set[Scope]:
    return {"profile", "playback"} if ui.profile and ui.replay else {ui.screen}


def find(ui: UiState, key: str) -> Binding | None:
    on_screen = _overlay_scopes(ui)
    if ui.overlay != "details" or (ui.screen in WATCHING and key in _PASSED_BY_DETAILS):
        on_screen = on_screen | _screen_scopes(ui)
    return next((binding for binding in BINDINGS if key in binding.actions and binding.scopes & on_screen), None)


def _filled_in(label: str, ui: UiState) -> str:
    if "{" not in label:
        return label
    digits = _WORKLOAD_DIGITS[: len(ui.launcher.offered)]
    return label.format(workloads=f"{digits[0]}-{digits[-1]}")


def footer_entries(ui: UiState) -> list[tuple[str, str]]:
    if ui.processes.typing:
        return [("Enter", "keep the filter"), ("Esc", "clear it")]
    scopes = _overlay_scopes(ui) or _screen_scopes(ui)
    hints = [hint for binding in BINDINGS if scopes & binding.scopes for hint in binding.footer]
    return [(_filled_in(hint.label, ui), hint.words) for hint in hints if hint.when(ui)]


def help_entries(ui: UiState, scope: Scope) -> list[tuple[str, str]]:
    entries = [binding.help for binding in BINDINGS if binding.help and scope in binding.scopes]
    return [(_filled_in(label, ui), words) for label, words in entries]
