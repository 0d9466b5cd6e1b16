"""Letting pytest import a test file that declares subjects and needs a GPU to be imported."""

import sys
from types import ModuleType

import pytest

from oracle.declare.without_gpu import import_anywhere


def import_without_gpu(collector: pytest.Module) -> None:
    """Have the collector import its file as `oracle check` does: again, if it wants a GPU."""
    import_file, file = collector._getobj, str(collector.path)

    def run_import() -> ModuleType:
        loaded = set(sys.modules)
        try:
            return import_file()
        except Exception:
            for name in set(sys.modules) - loaded:  # --import-mode=importlib leaves it there
                if getattr(sys.modules[name], "__dict__", {}).get("__file__") == file:
                    del sys.modules[name]
            raise

    collector._getobj = lambda: import_anywhere(file, run_import)  # type: ignore[method-assign]
