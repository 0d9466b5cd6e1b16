"""The shell's reference, against plate theory and figures that were worked out apart from it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import linalg, optimize, special

from reference import shell
from reference.shell.plate import Radial, fourier_basis
from reference.shell.rod import rod_matrices
from reference.shell.step import _curvatures

MODES = [(2, 0), (0, 1), (3, 0), (1, 1), (4, 0), (2, 1)]  # nodal diameters and circles


def bessel_root(m, near, nu=0.33):
    """Where a free circular plate has neither a moment nor a Kirchhoff shear at its rim."""

    def determinant(k):
        rows = []
        for derivative, sign in (special.jvp, -1), (special.ivp, 1):
            w, slope, bend = (derivative(m, k, order) * k**order for order in range(3))
            shear = sign * k**2 * slope - (1 - nu) * m**2 * (slope - w)
            rows.append([bend + nu * (slope - m**2 * w), shear])
        return np.linalg.det(rows)

    return optimize.brentq(determinant, 0.97 * near**0.5, 1.03 * near**0.5) ** 2


def modes(rows, angles, m, chi=0.0, nu=0.33):
    """Frequencies without dimension, and their shapes. `chi` measures the curvature."""
    radial = Radial(shell.Shell(rows=rows, angles=angles, radius=1.0, poisson=nu), m)
    lifted = radial.mass @ radial.laplacian @ radial.airy @ radial.select.T
    curved = lifted @ radial.laplacian @ radial.extend
    np.testing.assert_allclose(curved, curved.T, atol=1e-6 * np.abs(curved).max())
    squares, shapes = linalg.eigh(radial.bending + chi * (curved + curved.T) / 2, radial.mass)
    return np.sqrt(np.abs(squares)), shapes


def frequencies(rows, angles, chi=0.0):
    return np.array([modes(rows, angles, m, chi)[0][circles] for m, circles in MODES])


def test_a_flat_plate_converges_to_the_exact_roots_at_second_order():
    coarse = frequencies(32, 50)
    exact = np.array([bessel_root(m, near) for (m, _), near in zip(MODES, coarse, strict=True)])
    np.testing.assert_allclose(
        exact, [5.2620, 9.0689, 12.2439, 20.5131, 21.5272, 35.2425], atol=1e-4
    )
    np.testing.assert_allclose(
        coarse, [5.2598, 9.0525, 12.2305, 20.4615, 21.4921, 35.1347], atol=1e-4
    )
    errors = [np.abs(x / exact - 1) for x in (coarse, frequencies(60, 100), frequencies(116, 200))]
    orders = np.log2(np.divide(errors[:-1], errors[1:]))
    assert np.all(np.abs(orders - 2) < 0.1) and errors[-1].max() < 2e-4


def test_a_curved_shell_has_the_frequencies_of_a_ritz_solution():
    curved = frequencies(32, 50, chi=1000)
    np.testing.assert_allclose(
        curved, [5.3615, 32.8930, 12.4582, 37.6653, 21.7941, 47.2597], atol=1e-4
    )
    ritz = [5.3659, 32.8975, 12.4790, 37.6933, 21.8439, 47.3397]
    np.testing.assert_allclose(frequencies(116, 200, chi=1000), ritz, rtol=2e-4)
    # With no more than one diameter, curvature only adds to the square.
    np.testing.assert_allclose((curved**2 - frequencies(32, 50) ** 2)[[1, 3]], 1000, rtol=1e-6)


@pytest.mark.parametrize(("m", "circles", "cubic"), [(2, 0, 1.898), (0, 1, 8.575), (3, 0, 17.03)])
def test_the_nonlinear_terms_give_the_cubic_coefficients(m, circles, cubic):
    plate = shell.Shell(rows=60, angles=100, radius=1.0, poisson=0.38)
    model, radial = shell.build_model(shell=plate), Radial(plate, m)
    area = (radial.weights @ radial.select)[:, None] * 2 * np.pi / plate.angles
    profile = radial.extend @ modes(60, 100, m, nu=0.38)[1][:, circles]
    mode = np.outer(profile, model.fourier[:, max(0, 2 * m - 1)])
    mode /= np.sqrt(np.sum(area * mode**2))

    def bracket(p, q):
        (p_a, p_b, p_c), (q_a, q_b, q_c) = (_curvatures(model, x) for x in (p, q))
        return np.asarray(p_a * q_b + p_b * q_a - 2 * p_c * q_c)

    by_column = model.airy[(np.arange(plate.angles) + 1) // 2]
    stress = np.einsum("jlp,pj->lj", by_column, bracket(mode, mode) @ model.fourier)
    assert np.sum(area * mode * bracket(mode, stress @ model.fourier.T)) / 2 == pytest.approx(
        cubic, rel=0.012
    )


def test_the_stick_has_its_frequencies():
    mass, _, stiffness = rod_matrices(shell.Stick())[:, :-1, :-1]
    hertz = np.sqrt(linalg.eigvalsh(stiffness, mass))[:4] / (2 * np.pi)
    np.testing.assert_allclose(hertz, [34.05, 349.7, 674.3, 1531.2], rtol=2e-4)


@pytest.mark.parametrize("angles", [3, 8, 9])
def test_the_fourier_basis_is_numpys(angles):
    values = np.random.default_rng(0).standard_normal(angles)
    ours, theirs = values @ fourier_basis(angles), np.fft.rfft(values, norm="ortho")
    pairs = theirs[1 : (angles + 1) // 2].conj().view(float) * 2**0.5
    np.testing.assert_allclose(ours, [theirs[0].real, *pairs, *[theirs[-1].real][: 1 - angles % 2]])


def test_one_stroke_gives_the_known_values():
    model = shell.build_model(zip([0], [2.0], strict=True))
    state, sound = shell.simulate(model, shell.at_rest(model), 1024)
    assert np.flatnonzero(sound.force)[0] == 515 and not sound.acceleration[:515].any()
    struck = state.displacement[1024 % 3, model.strike_row, model.strike_angle]
    found = state.contact_velocity[0], sound.force.max(), sound.acceleration[-1], struck
    np.testing.assert_allclose(found, [-2.9386239, 80.940383, -816.88080, -2.5073114e-3], rtol=3e-8)


SMALL = shell.Shell(rows=12, angles=9)


def test_the_hand_plays_each_stroke_and_parks_even_after_a_miss():
    for gap, touches in (0.01, True), (0.2, False):
        model = shell.build_model([(0, 2.0), (10, 3.0)], SMALL, contact=shell.Contact(gap=gap))
        state, _ = shell.simulate(model, shell.at_rest(model), 8000)
        assert (state.stroke, state.phase, state.hand_velocity) == (2, 0, 0)
        assert np.abs(state.hand).max() < 1e-4 and state.active == touches
        assert (state.contact_velocity < 0).all() == (state.peak_displacement > 0) == touches


@pytest.mark.parametrize("weight", [0.0, 0.5])
@pytest.mark.parametrize("lossy", [False, True])
def test_the_energy_of_a_small_free_motion_does_not_grow(weight, lossy):
    plate = replace(SMALL, time_weight=weight)
    plate = plate if lossy else replace(plate, loss=0, viscosity=0, mount_damping=0)
    model = shell.build_model(shell=plate, contact=shell.Contact(gap=1.0))
    heights = 1e-14 * np.random.default_rng(0).standard_normal((8, 9))  # small enough to be linear
    state, energies = shell.displaced(model, plate, heights), []
    for _ in range(20):
        state, _ = shell.simulate(model, state, 300)
        energies.append(sum(energy(plate, model, state, column) for column in range(9)))
    changes = np.diff(energies) / energies[0]
    assert (changes < 0).all() if lossy else np.abs(changes).max() < 1e-6


def energy(plate, model, state, column):
    """What the scheme keeps between two steps."""
    radial = Radial(plate, (column + 1) // 2)
    now, before = (radial.select @ state.spectrum[(state.step - n) % 3, :, column] for n in (0, 1))
    lifted = radial.mass @ radial.laplacian @ radial.airy @ radial.select.T
    ring = plate.curvature**2 * plate.young / plate.density
    curved, bending = ring * lifted @ radial.laplacian @ radial.extend, radial.motion()[0]
    velocity, weight = (now - before) / model.time_step, plate.time_weight
    return (
        velocity @ radial.mass @ velocity
        + (1 - weight) / 2 * (now @ bending @ now + before @ bending @ before)
        + now @ (weight * bending + curved) @ before
    )


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: shell.Shell(time_weight=0.6), "above 0.5 is unstable"),
        (lambda: shell.Stick(time_weight=0.6), "above 0.5 is unstable"),
        (lambda: shell.build_model(shell=replace(SMALL, curvature=30)), "keep it below 24.7"),
        (lambda: shell.build_model([(0, 0.0)]), "positive speed"),
        (lambda: shell.Shell(rows=7), "8 rows"),
        (lambda: shell.Shell(angles=8.5), "integer"),
        (lambda: shell.Shell(loss=-1), "not be negative"),
        (lambda: shell.Hand(upswing=float("nan")), "finite"),
    ],
)
def test_parameters_that_cannot_work_are_an_error(make, words):
    with pytest.raises(ValueError, match=words):
        make()


def test_a_run_that_blows_up_names_the_step():
    model = shell.build_model([(0, 2.0)], SMALL)._replace(force_scale=np.array(1e12))
    with pytest.raises(FloatingPointError, match=r"blew up at step 5\d\d"):
        shell.simulate(model, shell.at_rest(model), 1024)
