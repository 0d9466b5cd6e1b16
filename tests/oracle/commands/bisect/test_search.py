"""The search over real histories, where a table stands in for the workers."""

import random
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

from oracle import OracleError
from oracle.commands.bisect.by_fault import FaultFinder
from oracle.commands.bisect.fault_prober import FailureRate
from oracle.commands.bisect.report import Display
from oracle.commands.bisect.revision_runner import Repeats, SoughtFault
from oracle.commands.bisect.search import Search
from oracle.commands.revisions.commits import Commits
from oracle.commands.revisions.history import Unusable
from oracle.model.problem import Problem
from oracle.report.terminal import Terminal

WRONG = Problem("value", "1 of 1 outputs are outside the envelope")
CHECK = SimpleNamespace(op=SimpleNamespace(name="op"), subject=SimpleNamespace(name="subject"))


def raised(error_type, line="k.py:3"):
    return Problem("exception", f"{line}: {error_type}: no", line=line, error_type=error_type)


class RevisionHistory(Commits):
    def has_other_checks(self, commit, checks):
        return False


@dataclass
class RevisionRunner:
    history: RevisionHistory
    titles: dict
    behaviour: object  # from a commit's subject line to its problem in a fresh process
    settings = SimpleNamespace(files=[SimpleNamespace(path=Path("case"))])

    def run(self, commit, fault, runs, seconds=None):
        problem = self.behaviour(self.titles[commit])
        if isinstance(problem, Unusable):
            raise problem
        return Repeats(1, problem)


@pytest.fixture
def search(repo, tmp_path_factory):
    def run(good, bad, behaviour, risk=0.001):
        history = RevisionHistory(repo.folder, good, bad, None, tmp_path_factory.mktemp("scratch"))
        lines = repo.git("log", "--all", "--format=%H %s").splitlines()
        revisions = RevisionRunner(history, dict(map(str.split, lines)), behaviour)
        prober = FaultFinder(revisions, [CHECK], risk, Display(Terminal())).find()
        return Search(prober, risk).answer()

    return run


@pytest.fixture
def line(repo):
    for number in range(16):
        repo.commit(f"c{number:02}")
    repo.finish()


def titles(answer):
    return [version.title for version in answer.candidates]


def failing(*names):
    return lambda title: WRONG if title in names else None


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("mending", [False, True])
def test_a_fault_that_30_percent_of_processes_have(line, search, seed, mending):
    chance = random.Random(seed)

    def behaviour(title):
        return WRONG if (title >= "c06") != mending and chance.random() < 0.3 else None

    answer = search(*(("c15", "c00") if mending else ("c00", "c15")), behaviour)
    assert (titles(answer), answer.mending) == (["c06"], mending) and answer.chance <= 0.001


def test_a_pass_by_luck_is_overturned(line, search):
    lucky = [None, None]

    def behaviour(title):
        if title == "c07" and lucky:
            return lucky.pop()
        return WRONG if title >= "c03" else None

    assert titles(search("c00", "c15", behaviour)) == ["c03"] and not lucky


def test_a_sure_fault_costs_eight_more_processes_than_probes(line, search):
    seen = []

    def behaviour(title):
        seen.append(title)
        return WRONG if title >= "c06" else None

    assert titles(search("c00", "c15", behaviour)) == ["c06"]
    assert len(seen) == len(set(seen)) + 8


@pytest.mark.parametrize("obstacle", [Unusable("no compiler"), raised("TypeError")])
def test_a_commit_without_a_verdict_matters_only_beside_the_answer(line, search, obstacle):
    def behaviour(title):
        return obstacle if title == "c07" else WRONG if title >= first else None

    for first, expected in ("c11", ["c11"]), ("c08", ["c07", "c08"]):  # noqa: B007
        assert titles(search("c00", "c15", behaviour)) == expected


def test_a_merge_of_two_good_branches(repo, search):
    repo.commit("start")
    repo.commit("left")
    repo.commit("right", parents=["start"])
    repo.commit("merge", {"kernel.py": ""}, parents=["left", "right"])
    repo.commit("end")
    repo.finish()
    answer = search("start", "end", failing("merge", "end"))
    assert (answer.named.title, answer.named.files) == ("merge", ("kernel.py",))
    assert titles(search("right", "left", failing("left"))) == ["left"]
    with pytest.raises(OracleError, match="the ends part at"):
        search("right", "left", failing("start", "left"))


def test_a_branch_is_not_blamed_for_an_old_fault_that_it_inherited(repo, search):
    side = [f"side{number}" for number in range(6)]
    repo.commit("old-fault")
    for title in side:
        repo.commit(title)
    repo.commit("mended", parents=["old-fault"])
    repo.commit("merge", parents=["mended", side[-1]])
    repo.commit("new-fault")
    repo.finish()
    answer = search("mended", "new-fault", failing("old-fault", *side, "new-fault"))
    assert titles(answer) == ["new-fault"]


@pytest.mark.parametrize(
    "bad, message", [([], "the bad end, .* passes"), (["c00", "c15"], "the good end, .* fails too")]
)
def test_ends_that_are_alike(line, search, bad, message):
    with pytest.raises(OracleError, match=message):
        search("c00", "c15", failing(*bad))


def test_the_chance_of_luck_is_that_of_the_worst_rate():
    assert FailureRate(5, 5).chance_of_luck(5) == pytest.approx(2**-10, rel=1e-3)
    assert FailureRate(5, 5).chance_of_luck(4) > 0.001 < FailureRate(5, 17).chance_of_luck(5)


@pytest.mark.parametrize(
    "sought, problem, same",
    [
        (WRONG, Problem("nondeterministic", ""), True),
        (WRONG, Problem("crash", ""), False),
        (WRONG, Problem("refused", ""), False),
        (raised("IndexError"), raised("IndexError", "k.py:9"), True),
        (raised("IndexError"), raised("KeyError"), False),
        (None, raised("ImportError"), False),
        (None, Problem("out_of_memory", ""), False),
    ],
)
def test_which_problems_are_the_fault(sought, problem, same):
    assert SoughtFault(CHECK, None, False, sought).shows_as(problem) == same
