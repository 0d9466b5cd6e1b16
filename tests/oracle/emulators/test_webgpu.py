"""WGSL subjects: right shaders pass, planted faults fail, and the device is the one asked for."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from oracle.declare.targets import find_ops
from oracle.emulators.webgpu.shader import Shader
from oracle.gate.requests import request_for
from oracle.gate.settings import demands
from oracle.model.case import Case
from oracle.model.problem import Stop
from oracle.worker.guards import run_guarded

EXAMPLES = Path(__file__).parents[3] / "examples"
DOUBLE = '''
SOURCE = """
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;
@group(0) @binding(2) var<uniform> n: u32;
@compute @workgroup_size(8)
fn main(@builtin(global_invocation_id) id: vec3u) { let i = id.x; _ = n; _ = x[0]; BODY }
"""
RIGHT = "if i < n { y[i] = 2 * x[i]; }"

@op(inputs={"x": Array("n")}, dims={"n": Dim(min=0, max=9)})
def double(x):
    return 2 * x

def plain(source, bindings, workgroups):
    """With an explicit layout and whole buffers, as a library would."""
    x, y, n = bindings
    device = x.device
    kinds = "read-only-storage", "storage", "uniform"
    layout = device.create_bind_group_layout(entries=[
        {"binding": i, "visibility": "COMPUTE", "buffer": {"type": t}} for i, t in enumerate(kinds)
    ])
    resources = x.buffer, y.binding, device.create_buffer_with_data(data=n, usage="UNIFORM")
    entries = [{"binding": i, "resource": r} for i, r in enumerate(resources)]
    encoder = device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    compute.set_bind_group(0, device.create_bind_group(layout=layout, entries=entries))
    compute.set_pipeline(device.create_compute_pipeline(
        layout=device.create_pipeline_layout(bind_group_layouts=[layout]),
        compute={"module": device.create_shader_module(code=source)},
    ))
    compute.dispatch_workgroups(workgroups)
    compute.end()
    device.queue.submit([encoder.finish()])

def add(name, body=RIGHT, run=dispatch_wgsl, source=SOURCE, **options):
    @double.subject(framework="wgpu", name=name, out=["y"], **options)
    def shader(x, y):
        run(source.replace("BODY", body), [x, y, np.uint32([x.size])], x.size // 8 + 1)
'''


@pytest.fixture
def run(write):
    """The outcome of one case for the only subject. It runs here, since a worker takes seconds."""

    def run_case(subject, n=5, device=None):
        from oracle.worker.frameworks.wgpu_adapter import Adapter

        ((check,),) = find_ops([str(write(DOUBLE + subject))]).values()
        case = Case({"x": np.arange(1, n + 1, dtype=np.float32)}, {}, {"n": n})
        try:
            adapter = Adapter(device)
        except Stop as stop:
            pytest.skip(stop.problem.message)
        return run_guarded(adapter, check.op, check.subject, request_for(check, case, False, None))

    return run_case


@pytest.mark.wgpu
def test_the_example_and_other_right_subjects_pass(gate, write, tmp_path):
    for path in EXAMPLES.glob("wgsl_row_sum.*"):
        shutil.copy(path, tmp_path)
    write(
        DOUBLE
        + """
add("sized")
add("needs a gpu", requires=["gpu"])
add("measured", "if i < arrayLength(&y) { y[i] = 2 * x[arrayLength(&x) - arrayLength(&y) + i]; }")
add("by pointer", "let p = &y; if i < arrayLength(p) { y[i] = 2 * x[i]; }")
add("own pipeline", "for (var j = i; j < arrayLength(&x); j += 16) { y[j] = 2 * x[j]; }", plain)

@double.subject(framework="wgpu", scratch={"y": "n"})
def returns_scratch(x, y):
    dispatch_wgsl(SOURCE.replace("BODY", RIGHT), [x, y, np.uint32(x.size)], 2)
    return y

@double.subject(framework="wgpu", out=["y"], layouts={"x": ["stepped", "unaligned"]})
def strided(x, y):
    body = RIGHT.replace("x[i]", f"x[{x.offset} + i * {x.strides[0]}]")
    dispatch_wgsl(SOURCE.replace("BODY", body), [x, y, np.uint32(x.size)], 2)

@op(inputs={"x": Array("n", dtypes=["uint8"]), "s": Array("")}, dims={"n": Dim(max=5)})
def flip(x, s):
    return {"y": ~x, "t": s}

@flip.subject(framework="wgpu", scratch={"y": ("n", "uint8")})
def whole_words(x, s, y):
    body = "if i < (n + 3) / 4 { y[i] = ~x[i]; }"
    dispatch_wgsl(SOURCE.replace("f32", "u32").replace("BODY", body), [x, y, np.uint32(x.size)], 1)
    return {"y": y.read(), "t": s}
"""
    )
    found = gate(tmp_path, cases=8)
    on_gpu = found["sized"].device.startswith("gpu (")
    assert len(found) == 9 and found.wrong == ({} if on_gpu else {"needs a gpu": "not_run"})
    assert not any(result.left_out for result in found.values())
    assert [name for name, result in found.items() if result.unchecked] == ["by pointer"]


FAULTS = {
    "an unwritten tail": ('"if i < n / 2 * 2 { y[i] = 2 * x[i]; }"', "unwritten"),
    "a write past the end": ('"y[i] = 2 * x[min(i, n - 1)];"', "out_of_bounds"),
    "the same, in its own pipeline": ('"y[i] = 2 * x[min(i, n - 1)];", plain', "out_of_bounds"),
    "one past arrayLength": ('"if i <= arrayLength(&y) { y[i] = x[0]; }"', "out_of_bounds"),
    "a read past the end": ('"if i < n { y[i] = x[i] + x[i + 1]; }"', "stray_read unwritten"),
    "no clearing": ('"if i < n { y[i] += 2 * x[i]; }"', "stray_read unwritten"),
    "a changed input": (
        'RIGHT + "if i < n { x[i] = 0; }", source=SOURCE.replace("ge>", "ge, read_write>")',
        "input_modified",
    ),
    "too many workgroups": (
        "run=lambda code, bound, _: dispatch_wgsl(code, bound, 2**31)",
        "exception",
    ),
    "a lost device": ("run=lambda _, own, n: (own[0].binding, own[0].device.destroy())", "crash"),
}


@pytest.mark.wgpu
@pytest.mark.parametrize("fault", FAULTS)
def test_planted_faults_fail(run, fault):
    arguments, kinds = FAULTS[fault]
    outcome = run(f"add('wrong', {arguments})")
    assert (outcome.problem or outcome.faults[0]).kind in kinds.split()


@pytest.mark.wgpu
def test_a_compile_error_has_wgpus_message(run):
    problem = run("add('wrong', 'y[i] = undeclared;')").problem
    assert problem.kind == "exception" and "undeclared" in problem.message
    assert problem.is_mistake and problem.error_type == "GPUValidationError"
    assert problem.line and f"{problem.line}: " in problem.message


def test_the_helper_is_imported_without_wgpu():
    code = "import sys; sys.modules['wgpu'] = None; from oracle import dispatch_wgsl"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.wgpu
@pytest.mark.parametrize("way", ["dispatch_wgsl", "plain"])
@pytest.mark.parametrize("turns", [60_000, 70_000])
def test_a_loop_that_the_driver_cuts_short_fails_no_right_shader(run, way, turns):
    body = f"""
        if i >= n {{ return; }}
        var count = 0u;
        while count < n * {turns // 5} {{ count++; }}
        y[i] = f32(count);
        return;"""
    outcome = run(f"add('long', {body!r}, {way})", device="cpu")
    if outcome.problem:
        assert turns > 65_535 and outcome.problem.kind == "driver_limit"
    else:
        assert outcome.results[0]["out"].values.tolist() == [turns] * 5


@pytest.mark.wgpu
def test_one_pass_may_change_pipelines_and_bind_rows_by_offset(run):
    outcome = run(
        '''
TWO = """
@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@group(1) @binding(0) var<storage> x: array<f32>;
@compute @workgroup_size(1) fn copy() { for (var i=0u; i < arrayLength(&x); i++) { y[i] = x[i]; } }
@compute @workgroup_size(1) fn twice() { for (var i = 0u; i < arrayLength(&y); i++) { y[i] *= 2; } }
"""

@double.subject(framework="wgpu", out=["y"])
def stages(x, y):
    device, tail = x.device, {**y.binding, "offset": 256, "size": 4 * y.size - 256}
    module, encoder = device.create_shader_module(code=TWO), device.create_command_encoder()
    compute = encoder.begin_compute_pass()
    steps = ("copy", y.binding, x.binding), ("twice", tail), ("twice", {**y.binding, "size": 256})
    for name, *resources in steps:
        stage = {"module": module, "entry_point": name}
        pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
        compute.set_pipeline(pipeline)
        for i, resource in enumerate(resources):
            layout, entry = pipeline.get_bind_group_layout(i), {"binding": 0, "resource": resource}
            compute.set_bind_group(i, device.create_bind_group(layout=layout, entries=[entry]))
        compute.dispatch_workgroups(1)
    compute.end()
    device.queue.submit([encoder.finish()])
''',
        n=70,
    )
    assert outcome.problem is None and not outcome.faults
    assert outcome.results[0]["out"].values.tolist() == list(range(2, 142, 2))


@pytest.mark.wgpu
def test_empty_arrays_can_be_bound(run):
    assert run("add('right')", n=0).results[0]["out"].values.shape == (0,)


@pytest.mark.parametrize(
    ("kind", "use", "length"),
    [
        ("array<vec3<f32>>", "arrayLength(&a)", "(arrayLength(&a) - 256u)"),
        ("array<vec2h>", "arrayLength( &a )", "(arrayLength( &a ) - 1024u)"),
        ("array<atomic<u32>>", "arrayLength(&a)", "(arrayLength(&a) - 1024u)"),
        ("array<Particle>", "arrayLength(&a)", None),
        ("Header", "arrayLength(&a.items)", None),
    ],
)
def test_a_binding_grows_only_if_its_length_can_be_corrected(kind, use, length):
    shader = Shader(f"""
        @binding(3) @group(1) var<storage, read> a: {kind};  // arrayLength(p) /*
        /* /* nested */ arrayLength(p) */ @group(0) @binding(0) var<storage> b: array<Particle>;
        fn size() -> u32 {{ return {use}; }}""")
    assert shader.guardable == ({(0, 0), (1, 3)} if length else {(0, 0)})
    rewritten = shader.rewritten(shader.guardable, None)
    assert f"return {length};" in rewritten if length else rewritten is None


def test_the_best_adapter_is_chosen(monkeypatch):
    wgpu = pytest.importorskip("wgpu")
    from oracle.emulators.webgpu import choose_adapter, name_of

    adapters = [
        SimpleNamespace(info={"device": name, "adapter_type": kind, "backend_type": backend})
        for name, kind, backend in [
            ("llvmpipe (LLVM 15)", "Unknown", "OpenGL"),
            ("llvmpipe (LLVM 15)", "CPU", "Vulkan"),
            ("NVIDIA H100/PCIe", "Unknown", "OpenGL"),
            ("Intel UHD", "IntegratedGPU", "Vulkan"),
            ("NVIDIA H100", "DiscreteGPU", "Vulkan"),
        ]
    ]
    monkeypatch.setattr(wgpu.gpu, "enumerate_adapters_sync", lambda: adapters)
    assert [name_of(choose_adapter(device)) for device in (None, "gpu:1", "cpu")] == [
        "gpu (NVIDIA H100, Vulkan)",
        "gpu (Intel UHD, Vulkan)",
        "cpu (llvmpipe, software Vulkan)",
    ]
    adapters.clear()
    with pytest.raises(Stop) as stop:
        choose_adapter(None)
    assert stop.value.problem.kind == "missing"
    assert "mesa-vulkan-drivers" in stop.value.problem.message


def test_a_wgpu_subject_is_held_to_a_gpu_and_never_to_cuda(write):
    source = DOUBLE + 'add("wgsl")\ndouble.subject(framework="torch", name="triton")(lambda x: x)'
    (checks,) = find_ops([str(write(source))]).values()
    assert [demand.subject for demand in demands(["gpu"], checks)] == ["wgsl", "triton"]
    assert [demand.subject for demand in demands(["cuda"], checks)] == ["triton"]


@pytest.mark.wgpu
def test_an_nvidia_card_under_wgpu_is_a_gpu_and_not_cuda(monkeypatch):
    from oracle.worker.frameworks import wgpu_adapter

    monkeypatch.setattr(wgpu_adapter, "name_of", lambda _: "gpu (NVIDIA H100, Vulkan)")
    monkeypatch.setattr(wgpu_adapter, "kind_of", lambda _: "gpu")
    assert wgpu_adapter.Adapter(None).device_kinds == {"gpu"}


@pytest.mark.parametrize(
    ("number", "slots"),
    [("3u", {(0, 3)}), ("0x3,", {(0, 3)}), ("OUT", {(0, 3)}), ("OUT + 1", set()), ("TWO", set())],
)
def test_a_binding_is_guarded_however_its_number_is_spelt(number, slots):
    source = "const OUT: u32 = 3u; const TWO = 1 + 1; fn f() { const TWO = 5; }"
    source += f"@group(0) @binding({number}) var<storage, read_write> y: array<f32>;"
    assert Shader(source).guardable == slots


@pytest.mark.wgpu
def test_a_binding_with_no_band_is_reported_as_not_checked(run):
    body = "let p = &y; if i < arrayLength(p) { y[i] = 2 * x[i]; }"
    (unchecked,) = run(f"add('by pointer', {body!r})").unchecked
    assert "guard band" in unchecked


@pytest.mark.wgpu
def test_a_shader_that_cannot_be_given_bands_is_not_run(run, monkeypatch):
    rewritten = Shader.rewritten
    monkeypatch.setattr(
        Shader,
        "rewritten",
        lambda own, slots, *rest: "?" if len(slots) > 1 else rewritten(own, slots, *rest),
    )
    problem = run("add('right')").problem
    assert problem.kind == "unsupported" and "guard bands" in problem.message


@pytest.mark.wgpu
def test_four_bits_come_eight_to_a_word(gate):
    found = gate('''
SOURCE = """
@group(0) @binding(0) var<storage> x: array<i32>;
@group(0) @binding(1) var<storage, read_write> y: array<i32>;
@compute @workgroup_size(8)
fn main(@builtin(global_invocation_id) id: vec3u) {
    y[id.x] = extractBits(x[id.x / 8], 4 * (PLACE % 8), 4);
}
"""

@op(inputs={"x": Array("n 8", ["int4"])}, dims={"n": Dim(max=9)})
def widen(x): return x.astype("int32")

def run(place, x, y): oracle.dispatch_wgsl(SOURCE.replace("PLACE", place), [x, y], len(x))

@widen.subject(framework="wgpu", out=["y"])
def low_first(x, y): run("id.x", x, y)
@widen.subject(framework="wgpu", out=["y"])
def high_first(x, y): run("(id.x ^ 1)", x, y)
''', cases=6)  # fmt: skip
    assert found.wrong == {"high_first": "value"} and found["low_first"].verdict == "pass"
