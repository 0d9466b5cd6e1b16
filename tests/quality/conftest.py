import shutil
from pathlib import Path

import pytest

import optimized


@pytest.fixture
def plant(tmp_path):
    """A copy of the kernels beside the check file, where the worker finds it first."""

    def edit(file, right, wrong):
        package = Path(optimized.__file__).parent
        shutil.copytree(package, tmp_path / "optimized", ignore=shutil.ignore_patterns("*.pyc"))
        path = tmp_path / "optimized" / file
        assert path.read_text().count(right) == 1
        path.write_text(path.read_text().replace(right, wrong))

    return edit
