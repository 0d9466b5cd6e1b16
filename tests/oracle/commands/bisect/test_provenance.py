"""Whose code a process runs under an origin. It loads no framework, so each test is quick."""

import os
import pickle
import shutil
import sys
import textwrap
import venv
import zipfile
from types import SimpleNamespace

import pytest

from oracle import OracleError
from oracle.commands.revisions.commits import Commits
from oracle.commands.revisions.history import Unusable
from oracle.commands.revisions.processes import Git
from oracle.commands.revisions.releases import Releases

PRELUDE = """
import pickle, runpy, sys
from oracle.worker.provenance.audit import Audit
from oracle.worker.provenance.redirect import Redirect
redirect = Redirect(pickle.loads(bytes.fromhex(sys.argv[1])))
exec(sys.argv[3])
with redirect.installed():
    audit = Audit(redirect)
    try:
        subject = runpy.run_path(sys.argv[2])["subject"]
        with audit.forbidding_borrowed(subject):
            print(subject())
    except BaseException as error:
        print(type(error).__name__)
"""

# As setuptools' does, for a package whose folder has another name.
EDITABLE = """
from importlib.util import spec_from_file_location
class Finder:
    def find_spec(name, path=None, target=None):
        return spec_from_file_location(name, {file!r}) if name == "fast" else None
sys.meta_path.insert(0, Finder)
"""
LATE = "def subject():\n    import fast\n    return fast.value()\n"


def says(text):
    return f"def value():\n    return {text!r}\n"


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    return tmp_path / "scratch"


@pytest.fixture
def run(python, tmp_path):
    """What `subject` in a check file returns at a revision, or the name of its exception."""

    def at(history, commit, text=LATE, file=tmp_path / "outside/checks.py", setup=""):
        file.parent.mkdir(exist_ok=True)
        file.write_text(textwrap.dedent(text))
        declared = SimpleNamespace(file=str(file))
        check = SimpleNamespace(source=str(file), op=declared, subject=declared)
        origin = history.prepare(commit, [check], own=False)
        arguments = pickle.dumps(origin).hex(), origin.to_copy(file), setup
        done = python("-c", PRELUDE, *arguments, **origin.environment)
        assert not done.stderr
        if (printed := done.stdout.strip()) not in ("Stop", "ModuleNotFoundError"):
            history.require_provenance(origin)
        return printed

    return at


@pytest.fixture
def history(repo, scratch):
    def make(old, new, folder="."):
        repo.commit("old", old)
        repo.commit("new", new)
        repo.finish()
        return Commits(repo.folder / folder, "old", "new", None, scratch)

    return make


@pytest.mark.parametrize("root", ["", "src/", "part/", "part/src/"])
def test_an_installed_copy_never_stands_in(history, run, tmp_path, root):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/fast.py").write_text(says("installed"))
    commits = history({"part/notes": ""}, {f"{root}fast.py": says("new")}, folder="part")
    setup = f"sys.path.insert(0, {str(tmp_path / 'site-packages')!r})"
    assert run(commits, commits.bad, setup=setup) == "new"
    assert run(commits, commits.good, setup=setup) == "Stop"


def test_an_editable_finder_leads_to_the_commit(repo, history, run):
    lazy = "def value():\n    from .inner import value\n    return value()\n"
    commits = history({"lib/__init__.py": lazy}, {"lib/inner.py": says("new")})
    repo.write("lib/inner.py", says("dirty"))
    setup = EDITABLE.format(file=str(repo.folder / "lib/__init__.py"))
    assert run(commits, commits.bad, setup=setup) == "new"
    assert run(commits, commits.good, setup=setup) == "ModuleNotFoundError"


def test_a_newer_check_file_keeps_its_helpers_and_reads_the_commits_files(repo, history, run):
    repo.write("wrapper.py", "def read(path):\n    return path.read_text()\n")
    commits = history({"k.cu": "old"}, {"k.cu": "new", "meaning.py": says("reference")})
    repo.write(".venv/lib/site-packages/library.py", "")
    text = f"""
        import sys
        from pathlib import Path
        sys.path.append({str(repo.folder / ".venv/lib/site-packages")!r})
        import library, meaning, wrapper
        def subject():
            return wrapper.read(Path(__file__).resolve().with_name("k.cu"))
    """
    assert run(commits, commits.good, text, repo.folder / "checks.py") == "old"


def test_what_the_user_built_does_not_stand_in_for_a_build(repo, run, scratch):
    repo.commit("old", {"build.sh": "true"})
    repo.commit("new", {"build.sh": "cp fast.in fast.py", "fast.in": says("new")})
    repo.finish()
    repo.write("fast.py", says("the user's"))
    commits = Commits(repo.folder, "old", "new", "sh build.sh", scratch)
    assert [run(commits, end) for end in (commits.bad, commits.good)] == ["new", "Stop"]


def test_a_renamed_package_is_imported_under_its_old_name(history, run):
    kernel = "from .table import value\n"
    old = {"slow/__init__.py": "", "slow/k.py": kernel, "slow/table.py": says("old")}
    new = {"fast/__init__.py": "#", "fast/ops.py": kernel, "fast/table.py": "value = int"}
    commits = history(old, dict.fromkeys(old) | new)
    early = "from fast.ops import value\nsubject = lambda: value()"
    late = "def subject():\n    from fast import ops\n    return ops.value()"
    assert run(commits, commits.good, early) == run(commits, commits.good, late) == "old"


def test_a_file_that_is_reached_by_its_path(repo, history, run):
    commits = history({"k.py": says("old")}, {"k.py": says("new")})
    imported = f"""
        import importlib.util
        spec = importlib.util.spec_from_file_location("k", {str(repo.folder / "k.py")!r})
        spec.loader.exec_module(k := importlib.util.module_from_spec(spec))
        subject = k.value
    """
    assert run(commits, commits.good, imported) == "old"
    with pytest.raises(OracleError, match=r"k\.py from your own tree"):
        run(commits, commits.good, f"subject = open({str(repo.folder / 'k.py')!r}).read")
    with pytest.raises(Unusable, match="loads no code"):
        run(commits, commits.good, "subject = lambda: 1")


def test_a_submodule_is_at_its_pinned_commit(repo, run, scratch):
    inner = type(repo)(repo.folder / "fast")
    inner.commit("old", {"__init__.py": says("old")})
    inner.commit("new", {"__init__.py": says("new")})
    inner.finish()
    outer = Git.new(repo.folder)
    for title in "old", "new":
        outer("update-index", "--add", "--cacheinfo", f"160000,{inner[title]},fast")
        outer("-c", "user.name=A", "-c", "user.email=a@example.com", "commit", "-m", title)
    commits = Commits(repo.folder, "HEAD~", "HEAD", None, scratch)
    assert [run(commits, end) for end in (commits.bad, commits.good)] == ["new", "old"]


def test_a_shallow_clone_and_a_worktree(repo, run, tmp_path):
    for title in "abc":
        repo.commit(title, {"fast.py": says(title)})
    repo.finish()
    repo.git("clone", "--quiet", "--depth=2", repo.folder.as_uri(), "../shallow")
    repo.git("worktree", "add", "--quiet", "--detach", "../linked")
    for name in "shallow", "linked":
        commits = Commits(tmp_path / name, "HEAD~", "HEAD", None, tmp_path / f"for-{name}")
        assert run(commits, commits.good) == "b"
    with pytest.raises(OracleError, match="git fetch --unshallow"):
        Commits(tmp_path / "shallow", "HEAD~2", "HEAD", None, tmp_path / "unused")


@pytest.mark.parametrize(
    "folder, revision, message",
    [
        ("project", "nowhere", "unknown revision 'nowhere'"),
        ("project", "--all", "unknown revision"),
        ("project", "old^{tree}", "unknown revision"),
        ("missing", "old", "there is no folder"),
        ("scratch", "old", "not a git repository"),
    ],
)
def test_bad_input(history, tmp_path, scratch, folder, revision, message):
    history({}, {})
    with pytest.raises(OracleError, match=message):
        Commits(tmp_path / folder, revision, "new", None, scratch)


@pytest.fixture
def index(tmp_path, monkeypatch):
    """A package index in a folder. Release 1.2 is broken, and 1.5 is yanked."""
    (folder := tmp_path / "index/fast").mkdir(parents=True)
    links = []
    for number in "1.0", "1.2", "1.5", "1.6rc1", "1.10", "2.0":
        name, facts = f"fast-{number}-py3-none-any.whl", f"fast-{number}.dist-info"
        links.append(f'<a href="{name}" {"data-yanked=wrong" if number == "1.5" else ""}></a>')
        with zipfile.ZipFile(folder / name, "w") as wheel:
            if number != "1.2":
                wheel.writestr("fast.py", says(number))
                wheel.writestr(f"{facts}/METADATA", f"Name: fast\nVersion: {number}\n")
                wheel.writestr(f"{facts}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
                wheel.writestr(f"{facts}/RECORD", "")
    (folder / "index.html").write_text("<!DOCTYPE html>" + "".join(links))
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("PIP_INDEX_URL", folder.parent.as_uri())


def test_releases_come_through_pip_and_yanked_ones_too(run, index, scratch):
    releases = Releases("fast", "1", "1.10", scratch)
    assert run(releases, releases.bad) == "1.10"
    (yanked,) = releases.graph.parents([releases.bad])
    assert run(releases, yanked) == "1.5"
    (broken,) = releases.graph.parents([yanked])
    with pytest.raises(Unusable, match="cannot be installed"):
        run(releases, broken)


def test_an_unknown_release_or_package_is_named(index, scratch, tmp_path, monkeypatch):
    (tmp_path / "constraints.txt").write_text("fast<3")
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "constraints.txt"))
    with pytest.raises(OracleError, match=r"release 1\.1 of fast; it finds 1.0, 1.2, 1.5, 1.10,"):
        Releases("fast", "1.1", "2.0", scratch)
    with pytest.raises(OracleError, match="cannot list the releases of slow: it finds none"):
        Releases("slow", "1.0", "2.0", scratch)


def test_an_environment_needs_no_pip(index, scratch, tmp_path, monkeypatch):
    venv.create(tmp_path / "bare", symlinks=True)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "bare/bin/python"))
    monkeypatch.setattr("oracle.commands.revisions.releases.find_spec", lambda name: None)
    releases = Releases("fast", "1.5", "2.0", scratch)
    origin = releases.prepare(releases.good, [], False)
    assert (origin.copy / "fast.py").read_text() == says("1.5")
    assert not list(tmp_path.glob("bare/lib/*/site-packages/*"))


def test_where_pip_cannot_be_had_that_is_said(scratch, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    monkeypatch.setattr("oracle.commands.revisions.releases.find_spec", lambda name: None)
    with pytest.raises(OracleError, match="needs pip"):
        Releases("fast", "1.0", "2.0", scratch)
