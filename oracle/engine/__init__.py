"""The one engine: it takes each subject through its cases to a verdict."""

from .engine import Engine
from .settings import Settings

__all__ = ["Engine", "Settings"]
