"""One job's parts: telling faults apart, steering, the corpus and durations."""

import json
import random
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from oracle import OracleError
from oracle.cases.strategies import RecipeChooser
from oracle.cli.fuzz import parse_duration
from oracle.commands.fuzz import SubjectFindings, turns
from oracle.commands.fuzz.subject_fuzzer import CasesRun, FaultFound, SubjectFuzzer
from oracle.declare.targets import find_ops
from oracle.diagnose.faults import Fault
from oracle.engine import Engine
from oracle.gate.settings import Settings
from oracle.model.case import Recipe, Tuning
from oracle.model.result import Failure
from oracle.storage.corpus import MOST_ENTRIES, Corpus, CorpusEntry, read_corpus, write_corpus

SCALE = """
@op(
    inputs={"x": Array("rows cols", specials=["nan"]), "by": OneOf(2.0, 4.0)},
    dims={"rows": Dim(max=40), "cols": Dim(max=200)},
)
def scale(x, by):
    return x * by

@scale.subject(framework="numpy")
def kernel(x, by):
    (rows, cols), y = x.shape, x * np.float32(by)
"""


@pytest.fixture
def new_fuzzer(write, monkeypatch, lasting_workers):
    """Makes a fuzzer for a file's one subject. `sent` has its events."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    with Engine(Settings()) as engine:

        def begin(text, entries=()):
            ((check,),) = find_ops([str(write(text))]).values()
            sent = []
            new = SubjectFuzzer(0, engine.runner(check), Corpus(entries), 0, sent.append, False)
            new.sent = sent
            new.begin_turn()
            return new

        yield begin


def run_random(fuzzer, count):
    chooser = RecipeChooser(fuzzer.space, [2**11], random.Random(0).randrange)
    return [fuzzer.run(chooser.fresh()) for _ in range(count)]


def faults(fuzzer):
    return [x.failure for x in fuzzer.sent if isinstance(x, FaultFound) and x.is_shrunk]


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("return y + 1", 1),
        ("return np.lib.stride_tricks.as_strided(x, strides=(4 * cols, 4)) * np.float32(by)", 1),
        ("return y + (cols % 8 == 5)", 1),
        ("return y + (cols % 8 == 5) + (cols > 70) + (rows > 30)", 3),
        ("return np.nan_to_num(y) + (cols == 1)", 2),
        ("assert cols % 8 != 5, cols\n    assert rows % 8 != 5\n    return y + (cols > 99)", 3),
    ],
)
def test_each_distinct_fault_is_reported_once(new_fuzzer, monkeypatch, body, count):
    monkeypatch.setattr(SubjectFuzzer, "_has_spare_time", True)
    fuzzer = new_fuzzer(f"{SCALE}    {body}")
    run_random(fuzzer, 12 if count == 1 and "cols %" not in body else 70)
    fuzzer.end_turn()
    cases = [event.tally.result.cases for event in fuzzer.sent if isinstance(event, CasesRun)]
    assert len(faults(fuzzer)) == count < sum(cases), [failure.dims for failure in faults(fuzzer)]


def test_a_targeted_search_goes_where_more_of_the_envelope_is_used(new_fuzzer, monkeypatch):
    fuzzer = new_fuzzer(
        """
        @op(inputs={"x": Array("n", range=(1, 2))}, dims={"n": Dim(max=2000)})
        def total(x):
            return x.sum()

        @total.subject(framework="numpy")
        def drifts(x):  # by up to half of what a sum may
            share = max(0, 1 - abs(np.log2(len(x) / 700)) / 5) / 2
            share *= bool((x.view(np.uint32) & 0xF0).any())  # but an exact sum may not drift
            return np.float32(x.sum(dtype=float) * (1 + share * len(x) * 2.0**-24))
        """
    )
    blind = run_random(fuzzer, 60)
    fuzzer.corpus, steered, run = Corpus(), [], fuzzer.run
    monkeypatch.setattr(fuzzer, "run", lambda recipe: steered.append(run(recipe)) or steered[-1])
    monkeypatch.setattr(turns, "TARGETED_CASES", range(200, 201))
    turns._targeted_search(fuzzer, 1e9, random.Random(0))

    def near_the_top(shares):
        return sum(share > 0.4 for share in shares) / len(shares)

    assert not faults(fuzzer) and 0.45 < fuzzer.corpus.entries[0].used < 0.55
    assert near_the_top(steered) > 2 * near_the_top(blind) > 0


def recipe(**changes):
    return Recipe(
        **{"dims": {"rows": 2, "cols": 3}, "scalars": {"by": 2.0}, "dtypes": {"x": "float32"}}
        | changes
    )


def test_a_fuzzer_replays_what_still_fits_and_notes_what_is_mended(new_fuzzer):
    outgrown = [recipe(dims={"n": 3}), recipe(scalars={"by": 3.0}), recipe(values={"x": "gone"})]
    entries = [CorpusEntry(r, 0, failed=True) for r in (recipe(), *outgrown)]
    fuzzer = new_fuzzer(f"{SCALE}    return y", entries)
    assert fuzzer.waiting[1:] == [recipe()]
    fuzzer.run(recipe())
    fuzzer.end_turn()
    assert [r for event in fuzzer.sent for r in event.mended] == [recipe()]


def test_a_corpus_keeps_the_best_of_each_kind_and_stays_small():
    corpus = Corpus(CorpusEntry(recipe(seed=n), n % 7 / 10) for n in range(20))
    assert [(entry.recipe.seed, entry.used) for entry in corpus.entries] == [(6, 0.6)]
    for n in range(500):
        corpus.offer(CorpusEntry(recipe(values={"x": str(n)}), n / 1000))
        corpus.offer(CorpusEntry(recipe(seed=n), 0, failed=True))
    assert len(corpus.entries) == 2 * MOST_ENTRIES and corpus.entries[MOST_ENTRIES].used == 0.6


def test_a_corpus_of_version_1_loads_whole(new_fuzzer, tmp_path):
    stored = read_corpus(Path(__file__).parents[2] / "storage/stored/corpus_v1.json")
    tuned = recipe(scalars={"by": float("inf")}, seed=5, tuning=Tuning(1, 2))
    strided = recipe(layouts={"x": "padded"}, values={"x": "ties"}, seed=4)
    assert stored.entries == [CorpusEntry(tuned, 0, failed=True), CorpusEntry(strided, 0.25)]
    write_corpus(tmp_path / "again.json", new_fuzzer(f"{SCALE}    return y").runner.check, stored)
    assert read_corpus(tmp_path / "again.json").entries == stored.entries


@pytest.mark.parametrize(
    ("text", "words"),
    [(json.dumps({"version": 2}), "upgrade"), ('{"vers', "no corpus"), ("[]", "no corpus")],
)
def test_a_corpus_that_cannot_be_read_is_an_error(write, text, words):
    with pytest.raises(OracleError, match=words):
        read_corpus(write(text, "corpus.json"))


@given(st.integers(0, 99), st.integers(0, 99), st.integers(1, 999), st.sampled_from(["", " "]))
def test_durations_add_up(hours, minutes, seconds, gap):
    text = gap.join([f"{hours}h", f"{minutes}M", f"{seconds}s"])
    assert parse_duration(text) == 3600 * hours + 60 * minutes + seconds
    assert parse_duration(f"{seconds}.5") == seconds + 0.5


@pytest.mark.parametrize("text", ["", "0", "0m", "-1s", "ten", "10ms", "1h30", "m", "nan", "1e9"])
def test_what_is_no_duration_is_an_error(text):
    with pytest.raises(OracleError, match="such as 90s"):
        parse_duration(text)


def test_an_old_failure_is_not_forgotten_for_passing_under_other_params(new_fuzzer):
    text = SCALE.replace('"numpy"', '"numpy", params={"B": list(range(24))}')
    text = text.replace("kernel(x, by)", "kernel(x, by, B)") + "    return y + (B == 17)"
    old = recipe(tuning=Tuning(17))
    fuzzer = new_fuzzer(text, [CorpusEntry(old, 0, failed=True)])
    fuzzer.run(old)
    assert [failure.params for failure in faults(fuzzer)] == [{"B": 17}]


@pytest.fixture
def new_findings(write, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    ((check,),) = find_ops([str(write(f"{SCALE}    return y"))]).values()
    return lambda out: SubjectFindings(check, Settings(out=out))


def found(content, shrink_seconds=None):
    failure = Failure("value", "wrong", "out", {}, {}, {}, {}, [], shrink_seconds)
    return FaultFound(0, Fault("wrong out"), failure, recipe(), content)


def test_a_fault_stands_where_nothing_can_be_saved(new_findings, tmp_path):
    findings = new_findings(tmp_path / "out")
    (tmp_path / "out").touch()
    assert findings.record(found(b"case")) and findings.result.verdict == "fail"
    assert findings.unsaved and findings.corpus.entries == [CorpusEntry(recipe(), 0, failed=True)]


def test_a_campaign_leaves_the_case_files_of_earlier_runs(new_findings, tmp_path):
    new_findings(tmp_path).record(found(b"old", 0.1))
    later = new_findings(tmp_path)
    later.record(found(b"old"))
    later.record(found(b"smaller", 0.1))
    later.remove_replaced_cases()
    assert {path.read_bytes() for path in tmp_path.glob("*.safetensors")} == {b"old", b"smaller"}


def test_a_subject_that_had_no_turn_is_inconclusive(new_findings, tmp_path):
    assert new_findings(tmp_path).result.verdict == "inconclusive"
