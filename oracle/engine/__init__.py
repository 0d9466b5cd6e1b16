"""The one engine: it takes each subject through its cases to a verdict."""

from .checks import run_checks
from .settings import Settings

__all__ = ["Settings", "run_checks"]
