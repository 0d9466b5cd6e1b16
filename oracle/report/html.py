"""The HTML report: one file, with no script and nothing to fetch. A user's words are escaped."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from oracle.errors import printable
from oracle.model.result import Failure, Result, Run
from oracle.storage import write_atomically

from .wording import UNFINISHED, details, gist, totals

_URGENCY = "fail", "inconclusive", "xfail", "not_run", "pass"
_SPENDING = "starting", "inputs and envelopes", "kernel", "shrinking and explaining"


def write_html(path: Path, run: Run) -> None:
    results = run.results
    numbered = list(enumerate(results))
    page = _template().render(
        results=numbered,
        by_urgency=sorted(numbered, key=lambda pair: _URGENCY.index(pair[1].label)),
        totals=totals(results, run.bare_ops),
        seed=run.seed,
        unfinished=None if run.complete else UNFINISHED,
        spending=_SPENDING,
        longest=max([sum(result.spent.values()) for result in results], default=0) or 1,
    )
    write_atomically(path, page.encode())


@cache
def _template() -> Any:
    import jinja2

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda x: printable(x) if type(x) is str else x,
    )
    environment.filters |= {"gist": gist, "notes": _notes, "text": _text, "ticks": _ticks}
    return environment.from_string(Path(__file__).with_name("report.html").read_text("utf-8"))


def _notes(result: Result) -> list[str]:
    """The lines that the terminal prints under a verdict, without those that the page draws."""
    return details(replace(result.with_failures([]), verdict="pass", envelope_used=None))


def _text(failure: Failure) -> str:
    """A failure's lines, without its hints and its command, which the page shows apart."""
    return "\n".join(replace(failure, hints=[], command=None).lines())


def _ticks(sizes: Mapping[int, int]) -> list[tuple[int, int, float]]:
    """Each size with its cases, and its place from 0 to 1 on a logarithmic axis."""
    least, most = (math.log1p(end(sizes)) for end in (min, max))
    places = {size: (math.log1p(size) - least) / (most - least or 1) for size in sizes}
    return [(size, sizes[size], places[size]) for size in sorted(sizes)]
