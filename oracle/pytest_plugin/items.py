"""A check file and a subject, as pytest's nodes."""

from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from oracle.declare.targets import Check, import_source
from oracle.engine import Engine
from oracle.engine.required import unmet
from oracle.errors import OracleError
from oracle.judge.verdict import Result
from oracle.report.wording import gist, report


class CheckFile(pytest.Module):
    """A target of [tool.oracle]. It is imported as `oracle check` would import it."""

    def __init__(self, *, source: str, **options: Any) -> None:
        super().__init__(**options)
        self._source = source

    def _getobj(self) -> ModuleType:
        try:
            return import_source(self._source)
        except OracleError as error:
            if isinstance(error.__context__, pytest.skip.Exception):
                raise error.__context__ from None
            raise self.CollectError(str(error)) from None


class SubjectTest(pytest.Item):
    def __init__(self, *, check: Check, engine: Engine, **options: Any) -> None:
        super().__init__(**options)
        self._check, self._engine = check, engine
        self.add_marker("oracle")

    @classmethod
    def of(cls, check: Check, module: pytest.Module, engine: Engine) -> "SubjectTest":
        name = f"{check.op.name}[{check.subject.name}]"
        # Spelt out, or pytest does not take the brackets for a parameter, and --lf misses it.
        nodeid = f"{module.nodeid}::{name}"
        return cls.from_parent(module, name=name, nodeid=nodeid, check=check, engine=engine)

    def runtest(self) -> None:
        try:
            (result,) = self._engine.run([self._check])
        except OracleError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        except BaseException:  # such as another plugin's timeout, in the middle of a case
            self._engine.close()
            raise
        if result.label in ("fail", "inconclusive") or result.unmet:
            pytest.fail(report(result), pytrace=False)
        self.add_report_section("call", "oracle", report(result))
        if result.label == "xfail":
            pytest.xfail(result.xfail or "")
        if result.label == "not_run":
            raise pytest.skip.Exception(gist(result), _use_item_location=True)

    def unmet_if_skipped(self) -> str | None:
        nothing = Result(self._check.op.name, self._check.subject.name)
        return unmet(self._engine.settings.demands, nothing, None)

    def reportinfo(self) -> tuple[Path, int, str]:
        code = getattr(self._check.subject.function, "__code__", None)
        is_here = code is not None and Path(code.co_filename) == self.path
        return self.path, code.co_firstlineno - 1 if code and is_here else 0, self.name
