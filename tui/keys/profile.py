"""What the keys do in a profile."""

from typing import TYPE_CHECKING, Literal

from rooftop.common.errors import Failure
from rooftop.tui.keys import saving, viewing
from rooftop.tui.model.messages import Question
from rooftop.tui.model.ui import UiState

if TYPE_CHECKING:
    from rooftop.tui.model.profile import Pane, ProfileUi


def _state(ui: UiState) -> "ProfileUi":
    assert ui.profile
    ui.profile.touched = True
    return ui.profile


def move(ui: UiState, step: int) -> None:
    state = _state(ui)
    if state.pane != "operators":
        backwards = -1 if state.pane == "output" else 1  # the output scrolls from its end
        state.scroll = max(0, min(state.scroll + backwards * step, ui.scroll_limit))
    elif state.rows:
        state.cursor = state.rows[max(0, min(state.cursor_row + step, len(state.rows) - 1))].key


def open_or_close(ui: UiState) -> None:
    state = _state(ui)
    if state.pane == "operators" and state.rows and (row := state.rows[state.cursor_row]).can_open:
        state.opened ^= {row.key}
        state.cursor = row.key
        state.list_rows()


def click_row(ui: UiState, position: int) -> None:
    state = _state(ui)
    if position < len(state.rows):
        state.cursor = state.rows[position].key
        open_or_close(ui)


def sort_by(ui: UiState, title: str) -> None:
    state = _state(ui)
    state.sort = next((column for column in state.sortable if column.title == title), state.sortable[0])
    state.cursor = None
    state.list_rows()


def sort_by_next(ui: UiState, step: int) -> None:
    state = _state(ui)
    sort_by(ui, state.sortable[(state.sortable.index(state.sort) + step) % len(state.sortable)].title)


def choose_rank(ui: UiState, step: int) -> None:
    state = _state(ui)
    if state.profile and state.profile.ranks:
        state.position = (state.shown_position + step) % len(state.profile.ranks)


def sample_process(ui: UiState) -> None:
    """Opens the lines of the process at the cursor. A recording of the dashboard does not get them."""
    from rooftop.session.job.attached import AttachedJob
    from rooftop.session.local import LocalSession
    from rooftop.tui.model.profile import ProfileUi

    row, session = ui.processes.chosen(ui.view.store), ui.session
    if row is None or ui.events_in_focus:
        return
    if not isinstance(session, LocalSession) or ui.screen != "dashboard":
        ui.messages.show("Lines can be sampled only from the live dashboard, on the job's own node.", "warn")
        return
    pid = row.job.process.pid
    try:
        attached = AttachedJob(session, pid, session.store.apply)
    except Failure as error:
        ui.messages.show(str(error), "warn")
        return
    if ui.view.frozen:
        viewing.toggle_freeze(ui)
    ui.profile, ui.overlay = ProfileUi(), None
    ui.profile.attached = attached


def go_back(ui: UiState) -> None:
    state = _state(ui)
    if state.attached and state.pane == "operators":
        state.attached.stop(patience=0)
        ui.profile, ui.overlay, ui.session.store.job = None, "details", None
    else:
        toggle_pane(ui, "operators")


def toggle_pane(ui: UiState, pane: "Pane") -> None:
    state = _state(ui)
    if pane == "output" and not state.running:
        ui.messages.show("Only a running job has output to show.")
        return
    state.pane, state.scroll = "operators" if state.pane == pane else pane, 0


def save_window(ui: UiState) -> None:
    from rooftop.profile.saving import save_trace

    state = _state(ui)
    if not (state.running and state.running.sampling and state.profile):
        ui.messages.show("A trace can be saved only from a running job.")
        return
    window = state.running.sampling.latest_trace(state.profile.rank or 0)
    saving.save_numbered(ui, "trace-{}.json", lambda path: save_trace(window, path))


def quit_or_ask(ui: UiState) -> None:
    state = _state(ui)

    def decide(decision: Literal["stop", "leave"] | None) -> None:
        state.decision, ui.request = decision, "quit"

    if state.attached:
        viewing.ask_to_quit(ui)
        return
    if not state.running or state.running.ended.is_set():
        decide(None)
        return
    ui.messages.question = Question(
        "The job is still running. Press s to stop it, as Ctrl-C would, or l to leave it running.",
        on_yes=lambda: decide("stop"),
        title="Stop the job?",
        footer="Esc stays",
        answers={"s": lambda: decide("stop"), "ctrl+c": lambda: decide("stop"), "l": lambda: decide("leave")},
    )
