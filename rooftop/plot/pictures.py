"""Saves a picture, in whichever form it takes."""

from pathlib import Path

from rooftop.plot import figures
from rooftop.plot.bars import bars_figure
from rooftop.plot.roofline import roofline_figure
from rooftop.views.pictures import Picture
from rooftop.views.scene import Scene


def save_picture(picture: Picture, path: Path) -> None:
    title, subtitle, content = picture
    if isinstance(content, Scene):
        figures.save(roofline_figure(content, title, subtitle), path)
    else:
        figures.save(bars_figure(content, title, subtitle), path)
