"""Makes the docs' screenshots from the recordings of real H100s: .venv/bin/python tools/screenshots.py"""

import sys
from pathlib import Path

from terminal_picture import picture_of

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from stand.terminal import Terminal  # noqa: E402

H100 = ROOT / "tests" / "data" / "h100"
SIZE = 112, 36
RIGHT = "\x1b[C"


def started(*arguments: object) -> Terminal:
    return Terminal([str(Path(sys.executable).with_name("rooftop")), *map(str, arguments)], SIZE, NO_COLOR="")


def wait_for(terminal: Terminal, pattern: str) -> None:
    if not terminal.until(pattern, timeout=60):
        sys.exit(f"The screen never showed {pattern!r}:\n{terminal.text()}")


def save(terminal: Terminal, name: str) -> None:
    terminal.wait(1)  # for the rest of the frame
    screen = terminal.screen
    rows = [[screen.buffer[y][x] for x in range(screen.columns)] for y in range(screen.lines)]
    picture_of(rows).save(ROOT / "docs" / name, optimize=True)
    print(f"Saved docs/{name}")


def main() -> None:
    with started("replay", H100 / "five-jobs.jsonl.gz") as terminal:
        wait_for(terminal, "q quit")
        terminal.press(2 * RIGHT)
        wait_for(terminal, "Compute-bound.*fp32")
        terminal.wait(1)
        terminal.press(" ")
        save(terminal, "watch.png")
    with started("profile", H100 / "resnet-starved.json.gz") as terminal:
        wait_for(terminal, "waits for the DataLoader")
        save(terminal, "profile.png")


if __name__ == "__main__":
    main()
