"""Collecting check files and subjects as pytest's nodes, and running them on one engine."""

import os
import sys
from collections.abc import Generator
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from oracle.declare.op import DeclaredOp
from oracle.declare.project import read_project
from oracle.declare.targets import Check, import_source, ops_in, search_first, sources_of
from oracle.engine import Engine
from oracle.errors import OracleError, printable
from oracle.gate.settings import Settings, demands, unmet
from oracle.model.result import Result
from oracle.report.wording import NO_SUBJECT, gist, report
from oracle.worker.client import Worker

_NAME = "kernel-oracle-gate"


def gate_of(config: pytest.Config) -> "GatePlugin":
    """The plugin of this run of pytest, which is registered on first use."""
    if not config.pluginmanager.has_plugin(_NAME):
        try:
            config.pluginmanager.register(GatePlugin(config), _NAME)
        except OracleError as error:
            raise pytest.UsageError(str(error)) from None
    gate = config.pluginmanager.get_plugin(_NAME)
    assert isinstance(gate, GatePlugin)
    return gate


class GatePlugin:
    """The hooks that only a project with ops needs, and the engine that its tests share."""

    def __init__(self, config: pytest.Config) -> None:
        options = config.option
        if options.oracle_seed < 0:
            raise OracleError("--oracle-seed must be 0 or more")
        if options.oracle_cases is not None and options.oracle_cases < 1:
            raise OracleError("--oracle-cases must be 1 or more")
        if not 0.001 <= options.oracle_timeout <= 1e6:
            raise OracleError("--oracle-timeout must be from 0.001 to 1000000 seconds")
        # Tracing may start JAX's GPU back end, which would take most of the device's memory.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self._config, self._checks = config, list[Check]()
        self._ops: list[DeclaredOp] = []
        project = read_project(config.rootpath)
        self._targets = {
            _file_of(source, config.rootpath): source
            for target in project.targets
            for source in sources_of(target)
        }
        self._engine = Engine(
            Settings(
                seed=options.oracle_seed,
                cases=options.oracle_cases,
                timeout=options.oracle_timeout,
                project=project,
                out=config.rootpath / Settings.out,
            ),
            # By then, pytest and each conftest.py have added their folders.
            lambda framework, device: Worker(framework, device, search_path=list(sys.path)),
        )
        config.add_cleanup(self._engine.close)

    def add_targets(self) -> None:
        """With no path on the command line, collect [tool.oracle]'s files, despite `testpaths`."""
        config = self._config
        if config.args_source == pytest.Config.ArgsSource.TESTPATHS:
            config.args += map(str, self._targets)
        elif config.args_source != pytest.Config.ArgsSource.ARGS:
            config.args += (str(f) for f in self._targets if not f.is_relative_to(config.rootpath))

    def collect(self, module: pytest.Module, report: pytest.CollectReport) -> None:
        """Add a test for each subject of a module's ops, unless its own file is collected too."""
        file = module.path.resolve()
        source = self._targets.get(file, str(file))
        try:
            ops = ops_in(module.obj, source)
        except OracleError as error:
            report.outcome, report.longrepr = "failed", str(error)
            return
        self._ops += ops
        for op, subject in ((own, subject) for own in ops for subject in own.subjects):
            home = Path(subject.file).resolve()
            if home == file or not (home in self._targets or self._is_test_file(home)):
                # A worker that loads this file misses what conftest.py or another test added.
                is_loaded = home == file or subject.file == op.file or not home.is_file()
                check = Check(source if is_loaded else _source_of(subject.file), op, subject)
                self._checks.append(check)
                report.result.append(SubjectTest.of(check, module, self._engine))

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, list[pytest.Collector], list[pytest.Collector]]:
        """Collect a target of [tool.oracle] as a `CheckFile`, unless it is a test file."""
        others = yield
        source = self._targets.get(file_path.resolve())
        if source is None or self._is_test_file(file_path):
            return others
        own = CheckFile.from_parent(parent, path=file_path, source=source)
        return [own, *(other for other in others if type(other) is not pytest.Module)]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        names = self._config.option.oracle_require
        try:
            if names and not self._checks:
                raise OracleError(f"--oracle-require {names[0]}: no subject was collected")
            asked = demands(names, self._checks)
        except OracleError as error:
            if session.testsfailed:  # a file did not load, and this would hide why
                return
            raise pytest.UsageError(str(error)) from None
        self._engine.settings = replace(self._engine.settings, demands=asked)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if names := dict.fromkeys(op.name for op in self._ops if not op.subjects):
            line = f"kernel-oracle: {NO_SUBJECT}: {', '.join(names)}"
            terminalreporter.write_line(printable(line))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Fail a required subject that a mark skips, such as a file's for want of a GPU."""
        report = yield
        is_skipped = report.when == "setup" and report.skipped
        if is_skipped and isinstance(item, SubjectTest) and (why := item.unmet_if_skipped()):
            report.outcome, report.longrepr = "failed", f"{why}, since pytest skipped it"
            vars(report).pop("wasxfail", None)
        return report

    def _is_test_file(self, file: Path) -> bool:
        return any(map(file.match, self._config.getini("python_files")))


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


def _source_of(file: str) -> str:
    """What loads a file: its path or, in a package, its name, which relative imports need."""
    modules = list(sys.modules.items())
    name = next((n for n, m in modules if getattr(m, "__dict__", {}).get("__file__") == file), "")
    return name if "." in name and Path(file).name != "conftest.py" else str(Path(file).resolve())


def _file_of(source: str, root: Path) -> Path:
    if source.endswith(".py"):
        return Path(source)
    search_first(root)
    try:
        spec = find_spec(source)
    except ImportError:
        spec = None
    if spec is None or spec.origin is None:
        raise OracleError(f"[tool.oracle]: there is no file, folder or module {source}")
    return Path(spec.origin).resolve()
