"""What `oracle bench` has measured, in the terminal and as JSON, which docs/bench.md describes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from oracle.report.files import write_fields
from oracle.report.terminal import Terminal
from oracle.worker.messages import Times

from ..revisions.history import Revision
from .against import MEASURES, Compared, Comparison
from .timer import NotTimed
from .workload import Workload

_TIMES = "op", "size", "subject", "device", "device time", "whole call", "copy", "× copy"
_RATIOS = "op", "size", "subject", "measure", "before", "now", "ratio", "95% within", "pairs", ""
_MARKS = {"slower": "SLOWER", "inconclusive": "perhaps slower", "timed": ""}  # the worst first
_UNITS = (1.0, "s"), (1e-3, "ms"), (1e-6, "µs")


def duration(seconds: float) -> str:
    scale, unit = next((pair for pair in _UNITS if seconds >= 0.9995 * pair[0]), _UNITS[-1])
    return f"{seconds / scale:#.3g}".removesuffix(".") + f" {unit}"


@dataclass
class Report:
    terminal: Terminal
    against: Revision | None = None
    records: list[dict[str, Any]] = field(default_factory=list)
    _rows: list[list[str]] = field(default_factory=list)
    _said: set[str] = field(default_factory=set)

    def add(self, work: Workload, device: str | None, found: Times | Compared | NotTimed) -> None:
        check, names = work.check, [work.check.op.name, work.where, work.subject]
        size = {
            name: x if type(x) in (int, float, bool) else str(x) for name, x in work.size.items()
        }
        record: dict[str, Any] = {
            "op": check.op.name,
            "subject": work.subject,
            "size": size,
            "device": device,
        }
        if isinstance(found, NotTimed):
            record |= {"verdict": found.verdict, "reason": str(found)}
            self._explain(work, found)
        elif isinstance(found, Times):
            figures = {
                f"{name}_time": _quartiles(getattr(found, name)) for name in (*MEASURES, "copy")
            }
            record |= {
                "verdict": "timed",
                **figures,
                "device_time_is_upper_bound": found.is_upper_bound,
            }
            self._rows.append([*names, str(device), *_time_cells(found)])
        else:
            verdicts = [*map(_verdict, found.values())]
            record["verdict"] = min(verdicts, key=[*_MARKS].index)
            for measure, own in found.items():
                record[f"{measure}_time"] = _compared(own)
                self._rows.append([*names, MEASURES[measure], *_ratio_cells(own)])
        self.records.append(record)

    def finish(self, json: Path | None) -> None:
        if json:
            against = self.against and self.against.name
            write_fields(json, complete=True, against=against, results=self.records)
        if self.against:
            self.terminal.say(f"against {self.against.label} {self.against.title}")
        headings = _RATIOS if self.against else _TIMES
        self.terminal.table(headings, self._rows, numbers=headings[4:])
        verdicts = [record["verdict"] for record in self.records]
        words = {
            "slower": "slower",
            "fail": "wrong",
            "inconclusive": "inconclusive",
            "not_run": "not timed",
        }
        words["timed"] = "not slower beyond the noise" if self.against else "timed"
        totals = (f"{verdicts.count(key)} {own}" for key, own in words.items() if key in verdicts)
        self.terminal.say(", ".join(totals))

    @property
    def exit_status(self) -> int:
        verdicts = {record["verdict"] for record in self.records}
        if verdicts & {"slower", "fail"}:
            return 1
        return 0 if "timed" in verdicts and "inconclusive" not in verdicts else 3

    def _explain(self, work: Workload, reason: NotTimed) -> None:
        """Say why it is not timed, once for all the sizes and params that share the reason."""
        name = f"{work.check.op.name} / {work.check.subject.name}"
        if (key := f"{name}: {reason}") in self._said:
            return
        self._said.add(key)
        if reason.result and reason.is_wrong:
            self.terminal.result(reason.result)
        else:
            label = ("FAIL", "bold red") if reason.is_wrong else ("not timed", "yellow")
            self.terminal.say(label, f" {work}: {reason}")


def _time_cells(times: Times) -> list[str]:
    def with_spread(seconds: Sequence[float]) -> str:
        low, middle, high = np.percentile(seconds, [25, 50, 75])
        return f"{duration(middle)} ± {(high - low) / (2 * middle):.1%}"

    device = (
        ("≤ " if times.is_upper_bound else "") + with_spread(times.device) if times.device else "-"
    )
    ours, copy = np.median(times.device or times.whole), np.median(times.copy)
    return [device, with_spread(times.whole), duration(float(copy)), f"{ours / copy:.2f}"]


def _verdict(own: Comparison) -> str:
    return "slower" if own.is_slower else "inconclusive" if own.looks_slower else "timed"


def _ratio_cells(own: Comparison) -> list[str]:
    (new, old), (low, high) = own.seconds, own.ratio.interval
    figures = f"{own.ratio.mean:.3f}", f"{low:.3f} .. {high:.3f}", str(len(own.pairs))
    return [duration(old), duration(new), *figures, _MARKS[_verdict(own)]]


def _quartiles(seconds: Sequence[float]) -> Mapping[str, Any] | None:
    if not seconds:
        return None
    low, middle, high = np.percentile(seconds, [25, 50, 75]).tolist()
    return {"seconds": middle, "quartiles": [low, high], "calls": len(seconds)}


def _compared(own: Comparison) -> Mapping[str, Any]:
    (new, old), ratio = own.seconds, own.ratio
    figures = {"ratio": ratio.mean, "interval": ratio.interval, "pairs": len(own.pairs)}
    return {"seconds": new, "before": old, **figures, "slower": own.is_slower}
