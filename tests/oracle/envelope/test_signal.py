import jax
import jax.numpy as jnp
import numpy as np
import pytest

from oracle import Mismatch, assert_matches
from oracle.declare.tolerances import parse_entry
from oracle.errors import OracleError
from oracle.report.wording import report

STEPS = 8192
SIGNAL = {"rule": "signal", "decibels": 1.5}
TURNS = np.float32([0.11, 0.37, 1.3])  # radians a step


def bell(turns):
    """Too many steps to unroll."""

    def step(state, _):
        now, before = state
        return (2 * 0.9998 * jnp.cos(turns) * now - 0.9998**2 * before, now), now.sum()

    return jax.lax.scan(step, (jnp.sin(turns), jnp.zeros_like(turns)), length=8 * STEPS)[1][:STEPS]


def chaos(x):
    return jax.lax.scan(lambda x, _: (3.9 * x * (1 - x), x - 0.6), x, length=STEPS)[1]


@pytest.fixture(scope="module")
def rung():
    return np.asarray(bell(TURNS))


def test_a_right_signal_passes(rung):
    assert_matches(rung, bell, TURNS, tolerance=SIGNAL)


@pytest.mark.parametrize(
    "fault",
    [
        np.zeros_like,
        np.flip,
        lambda x: x * np.float32(1.25),
        lambda x: x * (np.arange(STEPS) < STEPS * 15 // 16),
        lambda x: x + np.float32(0.3),
        lambda x: np.where(np.arange(STEPS) == 5000, np.float32(30), x),
        lambda x: np.asarray(bell(TURNS * np.float32(1.06))),
    ],
    ids=["silence", "backward", "gain", "stops", "offset", "click", "semitone"],
)
def test_a_wrong_signal_fails_with_its_band_and_both_levels(rung, fault):
    with pytest.raises(Mismatch, match=r"of the sample rate, in out\[.*\n.*dB +reference .* dB"):
        assert_matches(fault(rung), bell, TURNS, tolerance=SIGNAL)


def test_one_nan_fails(rung):
    with pytest.raises(Mismatch, match=r"nan at \[7\]"):
        assert_matches(np.where(np.arange(STEPS) == 7, np.nan, rung), bell, TURNS, tolerance=SIGNAL)


def test_chaos_passes_though_no_sample_agrees_and_each_channel_counts():
    start = np.linspace(0.11, 0.87, 24, dtype=np.float32)
    right = np.array(chaos(start))
    assert_matches(right, chaos, start, tolerance="signal")
    right[:, 5] *= 1.5
    with pytest.raises(Mismatch, match=r", 5\]"):
        assert_matches(right, chaos, start, tolerance="signal")


def test_the_rounding_noise_of_the_references_own_types_passes():
    def bend(x):
        return jnp.diff(x + 100, 2) / 3

    x = np.sin(np.arange(STEPS, dtype=np.float32) / 50)
    assert_matches(np.diff(x + 100, 2) / 3, bend, x, tolerance="signal")
    with pytest.raises(Mismatch, match="levels differ"):
        assert_matches(np.diff(x + 100, 2) / 2, bend, x, tolerance="signal")


def test_a_reference_that_blows_up_proves_nothing():
    with pytest.raises(Mismatch, match="inconclusive"):
        assert_matches(np.zeros(STEPS, np.float32), chaos, np.array(2.5, "f"), tolerance="signal")


def test_a_silent_reference_allows_only_silence():
    zeros = np.zeros(64, np.float32)
    assert_matches(zeros, jnp.cumsum, zeros, tolerance="signal")
    with pytest.raises(Mismatch, match="levels differ"):
        assert_matches(zeros + np.float32(1e-9), jnp.cumsum, zeros, tolerance="signal")


@pytest.mark.parametrize("wrong", [None, "sound", "last"])
def test_other_outputs_keep_their_own_rule(wrong):
    def filtered(x):  # whose float32 state keeps it from running in float64
        last, sound = jax.lax.scan(lambda y, x: (y / 2 + x, y), jnp.float32(0), x)
        return {"sound": sound, "last": last}

    x = np.random.default_rng(0).standard_normal(64).astype(np.float32)
    got = {name: y * (1 + 0.5 * (name == wrong)) for name, y in filtered(x).items()}
    entry = {"outputs": {"sound": SIGNAL}}
    if wrong:
        with pytest.raises(Mismatch, match=wrong):
            assert_matches(got, filtered, x, tolerance=entry)
    else:
        assert_matches(got, filtered, x, tolerance=entry)


def test_entries_that_make_no_sense_are_refused():
    with pytest.raises(OracleError, match="needs a `why`"):
        parse_entry(SIGNAL, "ops.bell").require_reasons("ops.bell")
    with pytest.raises(OracleError, match="goes with `rule: signal`"):
        parse_entry({"decibels": 1}, "ops.bell")
    with pytest.raises(OracleError, match="time axis"):
        assert_matches(TURNS.sum(), jnp.sum, TURNS, tolerance="signal")


def test_the_gate_runs_a_loop_too_long_to_unroll(gate, write):
    write("version: 1\nops: {hum: {rule: signal, why: Its phase drifts.}}", "tolerances.yaml")
    results = gate(
        """
        @op(inputs={"turn": Array("2", range=(0.1, 1))}, cases=3)
        def hum(turn):
            return jax.lax.scan(lambda x, _: (x + turn, jnp.sin(x)), 0 * turn, length=2**13)[1]

        @hum.subject(framework="numpy")
        def right(turn):
            return np.sin(np.arange(2**13, dtype="float32")[:, None] * turn)

        @hum.subject(framework="numpy")
        def stops(turn):
            return right(turn) * (np.arange(2**13) < 2**12)[:, None]
        """
    )
    assert (results["right"].verdict, results["stops"].verdict) == ("pass", "fail")
    assert "octave-band levels" in report(results["right"])
    assert not results["right"].left_out


def test_chaos_with_rare_moods_passes_in_another_order_of_arithmetic():
    def lorenz(start):
        def step(state, _):
            x, y, z = state
            return state + 0.01 * jnp.stack([10 * (y - x), x * (28 - z) - y, x * y - 8 / 3 * z]), x

        return jax.lax.scan(step, start, length=4000)[1]

    x, y, z = start = np.random.default_rng(1).uniform(1, 20, (3, 32)).astype(np.float32)
    right = np.empty((4000, 32), np.float32)
    for row in right:
        row[:] = x
        x, y, z = 0.9 * x + 0.1 * y, 0.99 * y + x * (28 - z) / 100, z * (1 - 0.08 / 3) + x * y / 100
    assert_matches(right, lorenz, start, tolerance="signal")
    right[2000:, 5] = 0
    with pytest.raises(Mismatch, match=r", 5\]"):
        assert_matches(right, lorenz, start, tolerance="signal")
