import re

from rooftop.cli import COMMANDS
from support import rooftop


def test_help_gives_the_four_uses_before_the_options():
    text = rooftop("--help", status=0, env={"COLUMNS": "80"}).stdout
    uses, _, options = text.partition("The dashboard's options")
    sections = {
        title: re.findall(r"^  rooftop (\w*)", rows, re.M) for title, rows in re.findall(r"(.+):\n((?:  .+\n)+)", uses)
    }
    assert list(sections.items())[:4] == [
        ("Watch a GPU", ["", "replay", "stream", "serve"]),
        ("Show the walls that limit a GPU", ["demo", "run", "sweep", "predict"]),
        ("Find why a job is slow", ["profile"]),
        ("Check a node", ["check", "compare"]),
    ]
    assert all(f"rooftop {name} " in uses for name in COMMANDS)
    assert "\n   " not in uses, "a command's summary takes more than one line"
    assert "--gpus" in options and max(map(len, text.splitlines())) <= 80
