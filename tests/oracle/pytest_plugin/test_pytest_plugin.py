"""Subjects as pytest's tests, in projects of their own."""

from importlib.metadata import entry_points
from xml.etree import ElementTree

import pytest

INSTALLED = bool(entry_points(group="pytest11", name="kernel_oracle"))
PLUGIN = [] if INSTALLED else ["-p", "oracle.pytest_plugin"]

CHECKS = """
@op(inputs={"x": Array("n")}, dims={"n": Dim(max=4)})
def double(x):
    return 2 * x

def add(name, function=lambda x: x + x, **options):
    double.subject(framework="numpy", name=name, **options)(function)

add("right")
add("wrong", lambda x: x)
add("absent", requires=["no_such_module"])
add("known", lambda x: x, xfail="it adds nothing")
"""


@pytest.fixture
def run(python, tmp_path):
    """What pytest printed, and each test's outcome."""

    def run_pytest(*arguments):
        process = python(
            "-m", "pytest", *PLUGIN, "--oracle-cases=2", "--junitxml=r.xml", *arguments
        )
        cases = ElementTree.parse(tmp_path / "r.xml").iter("testcase")
        names = [
            (f"{c.get('classname')}:{c.get('name')}", c[0].tag if len(c) else "ok") for c in cases
        ]
        return process.stdout + process.stderr, sorted(names)

    return run_pytest


def test_targets_and_test_files_give_one_test_for_each_subject(write, run):
    write(
        '[tool.oracle]\ntargets = ["checks"]\n[tool.pytest]\ntestpaths = ["tests"]',
        "pyproject.toml",
    )
    write(CHECKS, "checks/doubling.py")
    write("def twice(x): return 2 * x", "lib/found_by_conftest.py")
    write("import sys; sys.path += ['checks', 'lib']", "tests/conftest.py")
    write(
        """
        from doubling import double
        from found_by_conftest import twice

        double.subject(framework="numpy", name="local")(twice)

        def test_plain():
            assert double(1) == 2
        """,
        "tests/test_more.py",
    )
    output, outcomes = run("-n2", "-rsx")
    assert outcomes == [
        ("checks.doubling:double[absent]", "skipped"),
        ("checks.doubling:double[known]", "skipped"),
        ("checks.doubling:double[right]", "ok"),
        ("checks.doubling:double[wrong]", "failure"),
        ("tests.test_more:double[local]", "ok"),
        ("tests.test_more:test_plain", "ok"),
    ], output
    assert "it needs the module no_such_module" in output and "it adds nothing" in output
    assert "again: oracle check checks/doubling.py --subject wrong" in output
    assert run("--lf")[1] == [("checks.doubling:double[wrong]", "failure")]


def test_a_named_file_works_with_k_x_and_require(write, run):
    write(CHECKS)
    output, outcomes = run("checks.py", "-x", "-k", "not wrong", "--oracle-require=all")
    assert outcomes == [("checks:double[absent]", "failure"), ("checks:double[right]", "ok")]
    assert "--require all: it did not run" in output


def test_it_costs_nothing_where_no_op_is_declared(tmp_path, run):
    (tmp_path / "test_plain.py").write_text(
        "import sys\n"
        "def test_plain():\n"
        "    ours = {n for n in sys.modules if n.split('.')[0] in ('oracle', 'jax')}\n"
        "    assert ours == {'oracle', 'oracle.errors', 'oracle.pytest_plugin'}\n"
    )
    output, outcomes = run()
    assert outcomes == [("test_plain:test_plain", "ok")], output


def test_a_skip_mark_does_not_excuse_a_required_subject(write, run):
    write(CHECKS + "import pytest\npytestmark = pytest.mark.skip", "test_marked.py")
    output, outcomes = run("-k", "right or wrong", "--oracle-require=right")
    assert [outcome for _, outcome in outcomes] == ["error", "skipped"], output


@pytest.mark.parametrize(
    ("options", "words"),
    [([], "no subject was collected"), (["--oracle-cases=0"], "must be 1 or more")],
)
def test_a_gate_that_would_run_nothing_is_an_error(python, options, words):
    process = python("-m", "pytest", *PLUGIN, "--oracle-require=cuda", *options)
    assert process.returncode == 4 and words in process.stderr


def test_a_subject_from_conftest_is_judged(write, run):
    write(CHECKS, "ops.py")
    write("from ops import add\nadd('shared')", "conftest.py")
    write("from ops import double", "test_double.py")
    output, outcomes = run("-k", "shared")
    assert outcomes == [("test_double:double[shared]", "ok")], output
