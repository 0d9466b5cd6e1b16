"""The pytest plugin, which makes a test of each subject. `gate` collects and runs those tests.

pytest loads this file in every project, so it imports `gate` only where an op may be declared.
"""

import re
import sys
from collections.abc import Generator
from types import ModuleType

import pytest

_DECLARES = re.compile(rb"(?m)^\s*(import|from) [^\n]*\boracle\b|\.subject\(\s*framework")
_TOOL_TABLE = re.compile(rb"(?m)^\s*\[tool\.oracle\]")


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("kernel-oracle").addoption
    add("--oracle-seed", type=int, default=0, metavar="N", help="another seed gives other cases")
    add("--oracle-cases", type=int, metavar="N", help="cases for each subject, not the whole sweep")
    add("--oracle-timeout", type=float, default=60, metavar="SECONDS", help="for one case")
    required = "fail unless this ran: cuda, gpu, all, an op or a subject"
    add("--oracle-require", action="append", default=[], metavar="NAME", help=required)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "oracle: a subject, judged against its op's reference")
    project = config.rootpath / "pyproject.toml"
    is_configured = project.is_file() and _TOOL_TABLE.search(project.read_bytes())
    if is_configured or config.option.oracle_require:  # which must fail if there is no subject
        from .gate import gate_of

        gate = gate_of(config)
        if is_configured:
            gate.add_targets()


@pytest.hookimpl(wrapper=True, trylast=True)  # the innermost, so that --lf sees these tests too
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    if type(collector) is pytest.Module and _DECLARES.search(collector.path.read_bytes()):
        _import_without_gpu(collector)
    report = yield
    ops = sys.modules.get("oracle.declare.op")
    has_declarations = ops and (ops.declared or ops.unapplied)
    if has_declarations and report.passed and isinstance(collector, pytest.Module):
        from .gate import gate_of

        gate_of(collector.config).collect(collector, report)
    return report


def _import_without_gpu(collector: pytest.Module) -> None:
    """Have the collector import as `oracle check` does: with a simulated GPU, if it needs one."""
    from oracle.declare.without_gpu import import_anywhere

    import_file, file = collector._getobj, str(collector.path)

    def run_import() -> ModuleType:
        loaded = set(sys.modules)
        try:
            return import_file()
        except Exception:
            for name in set(sys.modules) - loaded:  # --import-mode=importlib leaves it there
                if getattr(sys.modules[name], "__dict__", {}).get("__file__") == file:
                    del sys.modules[name]
            raise

    collector._getobj = lambda: import_anywhere(file, run_import)  # type: ignore[method-assign]
