"""The user's check files, laid over a checkout and taken off again."""

from itertools import takewhile
from pathlib import Path

from oracle.run.origin import Origin

from .history import Unusable


class Overlay:
    """In the checkout, what a check file finds from its own __file__ is the commit's."""

    def __init__(self) -> None:
        self._covered: dict[Path, bytes | None] = {}  # what was there before

    @property
    def files(self) -> frozenset[Path]:
        return frozenset(map(Path.resolve, self._covered))

    def lay(self, file: Path, origin: Origin) -> None:
        place = Path(origin.to_copy(file))
        if not origin.in_copy(place):
            raise Unusable(f"its {place.relative_to(origin.copy)} is a link to elsewhere")
        place.parent.mkdir(parents=True, exist_ok=True)
        self._cover(place, file.read_bytes())
        for package in takewhile(lambda folder: (folder / "__init__.py").exists(), file.parents):
            marker = Path(origin.to_copy(package), "__init__.py")
            if not marker.exists() and origin.in_copy(marker):
                self._cover(marker, b"")  # for its relative imports

    def remove(self) -> None:
        while self._covered:
            place, content = self._covered.popitem()
            if content is None:
                place.unlink()
            else:
                place.write_bytes(content)

    def _cover(self, place: Path, content: bytes) -> None:
        self._covered.setdefault(place, place.read_bytes() if place.exists() else None)
        place.write_bytes(content)
