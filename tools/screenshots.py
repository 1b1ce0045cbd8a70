"""Makes the docs' screenshots and plots from the recordings of real H100s: .venv/bin/python tools/screenshots.py"""

import subprocess
import sys
from pathlib import Path

from terminal_picture import picture_of, rows_of

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from stand.terminal import Terminal  # noqa: E402

H100 = ROOT / "tests" / "data" / "h100"
ROOFTOP = str(Path(sys.executable).with_name("rooftop"))
SIZE = 112, 36
RIGHT = "\x1b[C"


def started(*arguments: object) -> Terminal:
    return Terminal([ROOFTOP, *map(str, arguments)], SIZE, NO_COLOR="")


def wait_for(terminal: Terminal, pattern: str) -> None:
    if not terminal.until(pattern, timeout=60):
        sys.exit(f"The screen never showed {pattern!r}:\n{terminal.text()}")


def save(terminal: Terminal, name: str) -> None:
    terminal.wait(1)  # for the rest of the frame
    picture_of(rows_of(terminal.screen)).save(ROOT / "docs" / name, optimize=True)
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
    for name in ("batch", "weights", "fill"):
        plot = ["--plot", str(ROOT / "docs" / f"{name}.png"), "--force"]
        subprocess.run([ROOFTOP, "replay", H100 / f"{name}.jsonl.gz", *plot], check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    main()
