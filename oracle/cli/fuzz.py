"""`oracle fuzz`."""

import re
import secrets
import signal
import sys
from contextlib import closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from oracle.errors import OracleError

from . import shared
from .shared import command, find_targets

_INTERRUPTED = 130
_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:[0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+)"
_PART = re.compile(rf"({_NUMBER}) *(sec|min|[smhd]) *")
_Out = Annotated[Path, Option(help="The folder for failing cases and the corpus.")]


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
    out: _Out = Path(".oracle"),
    require: shared.Require = None,
    jobs: Annotated[
        int | None, Option(min=1, help="Engines at once. By default one a GPU, or else one a core.")
    ] = None,
    ray: shared.Ray = None,
) -> None:
    """Draw fresh cases until the time is up, and report each distinct fault once.

    Exit status: as for check. After Ctrl-C it is 1 if a fault was found, and otherwise 130.
    """
    from oracle.report.files import ReportFiles

    seed = secrets.randbits(32) if seed is None else seed
    reports = ReportFiles(seed, json, junit, markdown, html)
    with command(reports) as terminal:
        from oracle.commands.fuzz import Campaign
        from oracle.declare.project import read_project
        from oracle.gate.settings import Settings, demands
        from oracle.model.result import Result, exit_status
        from oracle.parallel import JobSetup
        from oracle.parallel.cluster import cluster_jobs
        from oracle.parallel.local import local_jobs
        from oracle.report.wording import plural

        seconds = parse_duration(time)
        found = find_targets(terminal, targets, ops, subjects)
        checks = [check for of_op in found.values() for check in of_op]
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
            with (
                nullcontext(local_jobs(JobSetup.of(checks, settings), checks, jobs))
                if ray is None
                else cluster_jobs(ray, checks, settings, jobs, terminal.say)
            ) as pool:
                terminal.say(f"seed {seed}, {plural(len(pool), 'job')} for {time}")
                with terminal.clock(seconds) as clock, closing(campaign.run(pool)) as events:
                    for event in events:
                        clock(campaign.elapsed, campaign.cases)
                        if isinstance(event, Result):
                            reports.write_so_far(campaign.results)
                            terminal.fault(event)
                            campaign.remove_replaced_cases()
                        elif event:  # a lost job
                            terminal.say(f"{event}; another takes its place")
            complete = True
        except KeyboardInterrupt:
            print("oracle: stopped early", file=sys.stderr)
        finally:
            reports.write(campaign.results, complete)
            campaign.remove_replaced_cases()
        terminal.campaign(campaign.results, campaign.elapsed, seed, reports.bare_ops)
        if campaign.unsaved:
            print(f"oracle: the corpus is not saved: {campaign.unsaved}", file=sys.stderr)
    status = exit_status(campaign.results)
    raise typer.Exit(status if complete or status == 1 else _INTERRUPTED)


def parse_duration(text: str) -> float:
    """Seconds, from "90", "90s", "10m" or "1h30m"."""
    spelt = text.strip().lower()
    if re.fullmatch(_NUMBER, spelt):
        spelt += "s"
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(spelt))
    if _PART.sub("", spelt) or not seconds:
        raise OracleError(f"--time takes a length such as 90s, 10m or 1h30m, not {text!r}")
    return seconds
