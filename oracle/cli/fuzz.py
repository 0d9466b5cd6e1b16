"""`oracle fuzz`."""

import re
import secrets
import signal
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from oracle.errors import OracleError, short_path

from . import shared
from .shared import command, find

if TYPE_CHECKING:
    from oracle.declare.targets import Check
    from oracle.gate.settings import Settings
    from oracle.parallel import Job
    from oracle.report.terminal import Terminal

INTERRUPTED = 130
_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:[0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER}) *(sec|min|[smhd]) *")


def fuzz(
    targets: shared.Targets = None,
    time: Annotated[str, Option(help="How long: 90s, 10m, 1h30m.")] = "1m",
    ops: shared.Ops = None,
    subjects: shared.Subjects = None,
    seed: Annotated[int | None, Option(min=0, help="By default, a new one.")] = None,
    timeout: shared.Timeout = 60,
    tolerances: shared.Tolerances = None,
    json: shared.Json = None,
    junit: shared.Junit = None,
    markdown: shared.Markdown = None,
    html: shared.Html = None,
    sanitize: shared.Sanitize = False,
    out: Annotated[Path, Option(help="The folder for failing cases and the corpus.")] = Path(
        ".oracle"
    ),
    require: shared.Require = None,
    jobs: Annotated[
        int | None, Option(min=1, help="Engines at once. By default one a GPU, or else one a core.")
    ] = None,
    ray: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run the jobs on this Ray cluster.")
    ] = None,
) -> None:
    """Draw fresh cases until the time is up, and report each distinct fault once.

    Exit status: as for check. After Ctrl-C it is 1 if a fault was found, and otherwise 130.
    """
    from oracle.report import ReportFiles

    seed = secrets.randbits(32) if seed is None else seed
    reports = ReportFiles(seed, json, junit, markdown, html)
    with command(reports) as terminal:
        from oracle.commands.fuzz import Campaign, News
        from oracle.declare.project import read_project
        from oracle.gate.settings import Settings, demands
        from oracle.model.result import exit_status

        seconds = parse_duration(time)
        found = find(terminal, targets, ops, subjects)
        checks = [check for own in found.values() for check in own]
        reports = replace(reports, bare_ops=[op.name for op in found if not op.subjects])
        settings = Settings(
            seed=seed,
            timeout=timeout,
            tolerances=tolerances,
            project=read_project(),
            out=out,
            sanitize=sanitize,
            pictures=html is not None,
            demands=demands(require or (), checks),
        )
        campaign = Campaign(checks, settings, seconds)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        complete = False
        try:
            with _jobs(terminal, checks, settings, jobs, ray) as team:
                terminal.say(f"seed {seed}, {len(team)} job{'s' * (len(team) != 1)} for {time}")
                with terminal.clock(seconds) as clock, closing(campaign.run(team)) as events:
                    for event in events:
                        clock(campaign.elapsed, campaign.cases)
                        if isinstance(event, News):
                            reports.write_so_far(campaign.results)
                            terminal.fault(event.result, event.is_shrunk)
                            campaign.tidy()
                        elif event:
                            terminal.say(f"{event}; another takes its place")
            complete = True
        except KeyboardInterrupt:
            print("oracle: stopped early", file=sys.stderr)
        finally:
            reports.write(campaign.results, complete)
            campaign.tidy()
        terminal.campaign(campaign.results, campaign.elapsed, seed, reports.bare_ops)
        if campaign.unsaved:
            print(f"oracle: the corpus is not saved: {campaign.unsaved}", file=sys.stderr)
    status = exit_status(campaign.results)
    raise typer.Exit(status if complete or status == 1 else INTERRUPTED)


def _jobs(
    terminal: "Terminal",
    checks: "Sequence[Check]",
    settings: "Settings",
    count: int | None,
    address: str | None,
) -> "AbstractContextManager[list[Job]]":
    from oracle.parallel import Setup
    from oracle.parallel.local import local_jobs

    setup = Setup.of(checks, settings)
    if address is None:
        return nullcontext(local_jobs(setup, checks, count))
    from oracle.parallel.cluster import cluster_jobs, pack

    bundle = pack(checks, settings)
    for file in bundle.left_behind:
        terminal.say(f"too large to ship: {short_path(file)}")
    return cluster_jobs(address, setup, bundle, checks, count)


def parse_duration(text: str) -> float:
    """Seconds, from "90", "90s", "10m" or "1h30m"."""
    spelt = text.strip().lower()
    spelt += "s" * bool(re.fullmatch(_NUMBER, spelt))
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(spelt))
    if _PART.sub("", spelt) or not seconds:
        raise OracleError(f"--time takes a length such as 90s, 10m or 1h30m, not {text!r}")
    return seconds
