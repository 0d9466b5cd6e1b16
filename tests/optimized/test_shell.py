"""The shell's interface. `oracle check` judges its arithmetic."""

from functools import cache

import numpy as np
import pytest

import oracle
from optimized.shell import BACKENDS, Batch, BlowUp, Incomplete, Simulation, Unavailable
from optimized.shell._packing import Grid
from optimized.shell.cuda.plan import plan_for
from reference import shell

SIGNAL = {"rule": "signal"}
NEEDS = {"cuda": [pytest.mark.gpu], "wgsl_persistent": [pytest.mark.gpu, pytest.mark.wgpu]}
EVERY = [pytest.param(name, marks=NEEDS.get(name, pytest.mark.wgpu)) for name in BACKENDS]


@cache
def model_of(rows=9, angles=7, thickness=1e-3, strokes=((0, 2.0), (0, 1.0))):
    """The stick presses on the shell from the first step."""
    plate = shell.Shell(rows=rows, angles=angles, thickness=thickness)
    return shell.in_float32(shell.build_model(strokes, plate)._replace(gap=np.array(-1e-4)))


def assert_same(first, second):
    assert first.keys() == second.keys() == set(shell.State._fields)
    for name in first:
        np.testing.assert_array_equal(first[name], second[name], name, strict=True)


@pytest.mark.parametrize("backend", EVERY)
def test_a_run_stops_and_resumes_anywhere_with_the_same_bits(backend):
    whole = Simulation(model_of(), backend=backend, fallback=False)
    sound, state, parts = whole.run(60), None, []
    for steps in 0, 1, 22, 37:
        own = Simulation(model_of(), state, backend=backend, chunk=17)
        parts.append(own.run(steps))
        state = own.state()
    assert_same(state, whole.state())
    np.testing.assert_array_equal(np.concatenate(parts, axis=1), sound)
    assert (
        shell.simulate(model_of(), state, 0)[0].step == 60
        and sound.force.any()
        and sound.acceleration[-1]
    )


@pytest.mark.parametrize("backend", EVERY)
def test_a_blow_up_names_its_step_and_a_state_can_be_loaded_after_it(backend):
    model = model_of()._replace(force_scale=np.float32(1e12))
    with pytest.raises(FloatingPointError) as expected:
        shell.simulate(model, shell.at_rest(model), 40)
    own = Simulation(model, backend=backend, chunk=7)
    with pytest.raises(BlowUp) as found:
        own.run(40)
    assert abs(found.value.step - int(str(expected.value).split()[-1])) <= 1
    with pytest.raises(RuntimeError, match="state is lost"):
        own.state()
    own.load(None)
    assert own.run(1).force[0] > 0 and own.state()["step"] == 1


@pytest.fixture(scope="module")
def software():
    wgpu = pytest.importorskip("wgpu")
    for adapter in wgpu.gpu.enumerate_adapters_sync():
        if "llvmpipe" in adapter.info["device"] and adapter.info["backend_type"] == "Vulkan":
            return adapter.request_device_sync()
    return pytest.skip("needs lavapipe")


@pytest.mark.parametrize("grid", [(8, 3), (24, 24), (32, 50)])
def test_one_workgroups_own_chunk_fits_a_drivers_loop_cap(software, grid):
    own = Simulation(model_of(*grid), backend="wgsl_one_workgroup", device=software)
    assert len(own.run(own._kernel.chunk).force) > 10


def test_past_a_drivers_loop_cap_no_step_is_silently_lost(software):
    own = Simulation(model_of(), backend="wgsl_one_workgroup", device=software)
    with pytest.raises(Incomplete, match="cut the shader's loops short"):
        own._kernel.advance(100 * own._kernel.chunk)


def test_the_default_serves_where_the_persistent_kernel_cannot_run(software):
    with pytest.warns(UserWarning, match="cannot run here.*using wgsl_dispatch"):
        own = Simulation(model_of(), backend="wgsl_persistent", device=software)
    assert own.backend == "wgsl_dispatch" and len(own.run(2).force) == 2
    with pytest.raises(Unavailable):
        Simulation(model_of(), backend="wgsl_persistent", device=software, fallback=False)


@pytest.mark.parametrize(
    ("model", "state", "words"),
    [
        ({"airy": np.zeros((3, 9, 9))}, {}, r"airy must be \[4, 9, 9\]"),
        ({"strike_row": 8}, {}, "strike_row must be from 3 to 7"),
        ({"pickup_angle": -1}, {}, "pickup_angle"),
        ({"hold_steps": 1.5}, {}, "integers"),
        ({"gap": np.nan}, {}, "finite"),
        ({"stroke_speed": np.zeros(2)}, {}, "positive"),
        ({}, {"phase": 6}, "phase"),
        ({}, {"displacement": np.ones((3, 9, 7))}, "active=1"),
        ({}, {"displacement": np.ones((3, 9, 7)), "active": 1}, "Fourier basis"),
        ({}, {"phase": 4}, "target_speed"),
    ],
)
def test_a_bad_model_or_state_is_an_error(model, state, words):
    with pytest.raises(ValueError, match=words):
        Simulation(model_of()._replace(**model), shell.at_rest(model_of())._replace(**state))


@pytest.mark.parametrize(("rows", "angles", "blocks"), [(32, 50, 16), (9, 7, 8), (116, 200, 16)])
def test_the_cuda_kernel_compiles_for_hopper(rows, angles, blocks):
    nvrtc = pytest.importorskip("cuda.bindings.nvrtc")
    source = plan_for(Grid(rows, angles), blocks, 227 * 1024).source
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"shell.cu", 0, [], [])
    (status,) = nvrtc.nvrtcCompileProgram(program, 2, [b"--std=c++17", b"-arch=sm_90"])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS and log == b"\0", log.decode()
    assert nvrtc.nvrtcGetCUBINSize(program)[1] > 0


@pytest.mark.gpu
@pytest.mark.parametrize("count", [3, 150])
def test_each_shell_of_a_batch_is_as_it_would_be_alone(count):
    kinds = [
        model_of(32, 50, 1e-3),
        model_of(32, 50, 2e-3, ()),
        model_of(32, 50, 3e-3, ((9, 4.0),)),
    ]
    alone = [Simulation(model, backend="cuda") for model in kinds]
    for lead, own in enumerate(alone):
        own.run(70 * lead)
    batch = Batch((kinds * count)[:count], ([own.state() for own in alone] * count)[:count])
    sound, states = batch.run(700), batch.states()
    for first, own in enumerate(alone):
        expected = own.run(700)
        for index in range(first, count, 3):
            np.testing.assert_array_equal(np.array(sound)[:, index], expected)
            assert_same(states[index], own.state())


@pytest.mark.gpu
@pytest.mark.parametrize("backend", EVERY)
def test_a_second_of_sound_has_the_references_levels(backend):
    model = shell.in_float32(shell.build_model([(0, 2.0), (15000, 4.0), (30000, 1.0)]))
    sound = Simulation(model, backend=backend, fallback=False).run(44100)

    def reference(*arrays):
        own = shell.Model(*arrays)
        return shell.run(own, shell.at_rest(own), 44100)[1].acceleration

    oracle.assert_matches(sound.acceleration, reference, *model, tolerance=SIGNAL)
