"""A project's settings: `[tool.oracle]` in the nearest pyproject.toml."""

import tomllib
from pathlib import Path

import msgspec

from oracle.errors import OracleError, short_path

REGRESSIONS = "regressions"


class Project(msgspec.Struct, forbid_unknown_fields=True):
    targets: list[str] = []
    tolerances: str | None = None
    regressions: str | None = None


def read_project(start: Path | None = None) -> Project:
    """Read the settings at or above `start`. Paths come back as seen from the current folder."""
    start = start or Path.cwd()
    candidates = (folder / "pyproject.toml" for folder in (start, *start.parents))
    path = next((path for path in candidates if path.is_file()), None)
    if path is None:
        return Project()
    root, place = path.parent, f"{short_path(path)}, [tool.oracle]"
    try:
        table = tomllib.loads(path.read_text("utf-8-sig")).get("tool", {}).get("oracle", {})
        project = msgspec.convert(table, Project)
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise OracleError(f"{place}: {error}") from None
    if project.regressions and not (root / project.regressions).is_dir():
        raise OracleError(f"{place}: there is no folder {project.regressions}")
    return Project(
        [_target(root, name) for name in project.targets],
        project.tolerances and short_path(root / project.tolerances),
        short_path(root / (project.regressions or REGRESSIONS)),
    )


def _target(root: Path, name: str) -> str:
    """A target as seen from here. Outside `root` its modules go by file, or none would import."""
    module = root / name.replace(".", "/")
    files = [] if root == Path.cwd() else [Path(f"{module}.py"), module / "__init__.py"]
    return next((short_path(path) for path in (root / name, *files) if path.exists()), name)
