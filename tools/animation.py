"""Makes the README's animation from the H100's recorded tour: .venv/bin/python tools/animation.py

It plays four screens of `rooftop demo --recorded` in a pseudo-terminal, and draws what the terminal showed.
"""

import sys
import time
from pathlib import Path

from terminal_picture import Rows, picture_of, rows_of

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from stand.terminal import Terminal  # noqa: E402

OUT = ROOT / "docs" / "tour.gif"
SIZE = 110, 30
END = "\x1b[F"
# Each screen has its key, and the words that show that it is finished.
SCREENS = ("3", "As claimed"), ("5", "As claimed"), ("8", "As claimed"), (END, "on one roofline")
FRAME_SECONDS = 0.1
SPEED = 2
READING_SECONDS = 3.5
PATIENCE_SECONDS = 60

Frame = tuple[Rows, float]  # a screen, and for how many seconds it stands


def film(terminal: Terminal, key: str, last_words: str) -> list[Frame]:
    terminal.press(key)
    frames: list[Frame] = []
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not frames or last_words not in terminal.text():
        if time.monotonic() > deadline:
            sys.exit(f"The tour never showed {last_words!r}:\n{terminal.text()}")
        terminal.wait(FRAME_SECONDS if frames else 3 * FRAME_SECONDS)
        rows = rows_of(terminal.screen)
        seconds = frames.pop()[1] if frames and frames[-1][0] == rows else 0
        frames.append((rows, seconds + FRAME_SECONDS / SPEED))
    terminal.wait(3 * FRAME_SECONDS)  # for the rest of the frame
    return [*frames[:-1], (rows_of(terminal.screen), READING_SECONDS)]


def main() -> None:
    command = [str(Path(sys.executable).with_name("rooftop")), "demo", "--recorded"]
    with Terminal(command, SIZE, NO_COLOR="") as terminal:
        terminal.until("RECORDING", timeout=PATIENCE_SECONDS)
        terminal.wait(2)  # Textual is still loading.
        first, *others = (film(terminal, *screen) for screen in SCREENS)
    # The loop begins on a finished chapter, since a viewer that does not animate shows only the first frame.
    frames = [first[-1], *(frame for screen in others for frame in screen), *first[:-1]]
    picture, *rest = (picture_of(rows) for rows, _ in frames)
    milliseconds = [round(1000 * seconds) for _, seconds in frames]
    picture.save(OUT, save_all=True, append_images=rest, duration=milliseconds, loop=0)
    print(f"Saved {OUT}: {sum(milliseconds) / 1000:.0f} s, {OUT.stat().st_size / 1e3:.0f} kB")


if __name__ == "__main__":
    main()
