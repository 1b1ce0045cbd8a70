"""A terminal's cells as a picture. Blocks, shades, braille and lines are drawn as shapes, so that they join."""

import functools
from pathlib import Path

import matplotlib
from PIL import Image, ImageColor, ImageDraw, ImageFont
from pyte.screens import Char, Screen

Rows = list[list[Char]]

WIDTH, HEIGHT, MARGIN = 8, 16, 10  # pixels
BACKGROUND, FOREGROUND = "#0d1117", "#e6edf3"
_QUADRANTS = " ▘▝▀▖▌▞▛▗▚▐▜▄▙▟█"  # by their bits, from the upper left to the lower right
_EIGHTHS = "▁▂▃▄▅▆▇"
_ARMS = {"─": "lr", "│": "ud", "╭": "rd", "╮": "ld", "╰": "ru", "╯": "lu", "┤": "lud"}
_BRAILLE_DOTS = (0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)  # by their bits


@functools.cache
def _font(bold: bool) -> ImageFont.FreeTypeFont:
    name = "DejaVuSansMono-Bold.ttf" if bold else "DejaVuSansMono.ttf"
    return ImageFont.truetype(Path(matplotlib.get_data_path()) / "fonts" / "ttf" / name, 13)


def _coverage(character: str, bold: bool) -> Image.Image:
    """How much of each pixel the character inks."""
    mask = Image.new("L", (WIDTH, HEIGHT), 56 if character == "░" else 0)
    across, down = WIDTH // 2, HEIGHT // 2
    if character in _QUADRANTS:
        for bit in range(4):
            if _QUADRANTS.index(character) >> bit & 1:
                x, y = bit % 2 * across, bit // 2 * down
                mask.paste(255, (x, y, x + across, y + down))
    elif character in _EIGHTHS:
        mask.paste(255, (0, HEIGHT - (_EIGHTHS.index(character) + 1) * HEIGHT // 8, WIDTH, HEIGHT))
    elif character in _ARMS:
        ends = {"l": (0, down), "r": (WIDTH, down), "u": (across, 0), "d": (across, HEIGHT)}
        for arm in _ARMS[character]:
            ImageDraw.Draw(mask).line([(across, down), ends[arm]], 255)
    elif "\u2800" <= character <= "\u28ff":
        for bit, (column, row) in enumerate(_BRAILLE_DOTS):
            if ord(character) >> bit & 1:
                x, y = column * across + 1, row * HEIGHT // 4 + 1
                mask.paste(255, (x, y, x + 2, y + 2))
    elif character != "░":
        ImageDraw.Draw(mask).text((0, 12), character, 255, _font(bold), anchor="ls")
    return mask.point(lambda value: round(value / 51) * 51)  # few shades, so that a GIF's 256 colours hold them all


@functools.cache
def _cell(char: Char) -> Image.Image:
    ink, paper = FOREGROUND if char.fg == "default" else f"#{char.fg}", BACKGROUND
    if char.reverse:
        ink, paper = paper, ink
    cell = Image.new("RGB", (WIDTH, HEIGHT), paper)
    cell.paste(ImageColor.getrgb(ink), mask=_coverage(char.data or " ", char.bold))
    return cell


def rows_of(screen: Screen) -> Rows:
    return [[screen.buffer[y][x] for x in range(screen.columns)] for y in range(screen.lines)]


def picture_of(rows: Rows) -> Image.Image:
    picture = Image.new("RGB", (len(rows[0]) * WIDTH + 2 * MARGIN, len(rows) * HEIGHT + 2 * MARGIN), BACKGROUND)
    for y, row in enumerate(rows):
        for x, char in enumerate(row):
            picture.paste(_cell(char), (MARGIN + x * WIDTH, MARGIN + y * HEIGHT))
    return picture
