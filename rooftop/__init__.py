"""rooftop. Its modules are internal; the public surface is the commands, config, JSON and metrics."""

__version__ = "0.2.0"
