"""The Markdown report, for a job summary or a comment. A user's words stay text."""

import re
from collections.abc import Iterator
from pathlib import Path

from oracle.errors import printable
from oracle.files import write_atomically
from oracle.judge.verdict import Run

from .wording import UNFINISHED, gist, report, totals

_ACTIVE = re.compile(r"[^\w ,=]|_")  # may begin markup, a link, a mention or an emoji


def write_markdown(path: Path, run: Run) -> None:
    write_atomically(path, "".join(f"{line}\n" for line in _lines(run)).encode())


def _lines(run: Run) -> Iterator[str]:
    results = run.results
    yield from [f"### kernel-oracle: {totals(results, [*map(_text, run.bare_ops)])}", ""]
    unfinished = "" if run.complete else f" **{UNFINISHED.capitalize()}.**"
    yield from [f"Seed {run.seed}.{unfinished}", ""]
    if results:
        yield "| verdict | op | subject | device | cases | seconds | |"
        yield "|---|---|---|---|--:|--:|---|"
    for r in results:
        label = f"**{r.label}**" if r.label in ("fail", "inconclusive") or r.unmet else r.label
        cells = [*map(_text, (r.op, r.subject, r.device)), r.cases, f"{r.seconds:.1f}"]
        yield f"| {' | '.join(map(str, [label, *cells, _text(gist(r))]))} |"
    for result in (result for result in results if result.failure):
        text = report(result)
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        yield from ["", f"{fence}text", text, fence]


def _text(words: str) -> str:
    def escaped(match: re.Match[str]) -> str:
        return "\\" * match[0].isascii() + match[0]

    return _ACTIVE.sub(escaped, " ".join(printable(words).split()))
