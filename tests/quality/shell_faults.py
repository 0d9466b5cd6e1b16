"""A check file: the shell's WGSL kernels, each with a fault planted, under the built-in op."""

from functools import partial
from unittest.mock import patch

import numpy as np

from oracle.suite.shell import shell_steps, steps_on

# A counter of arrivals, and mail in plain storage: the usual way to write a persistent kernel.
COUNTED_BARRIER = """
const RESIDENT = true;
struct Mail { arrived: atomic<u32>, values: array<f32> }
@group(0) @binding(7) var<storage, read_write> mail: Mail;
fn send(slot: u32, value: f32) { mail.values[slot] = value; }
fn receive(slot: u32) -> f32 { return mail.values[slot]; }

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
    lane = index;
    var tick = 0u;
    for (; tick <= last_tick(); tick++) {
        run_tick(part_at(group.x), tick);
        storageBarrier();
        if lane == 0u {
            // The host fills the mail with ones, so the count starts at -1.
            let goal = ((atomicAdd(&mail.arrived, 1u) + 1u) / parts() + 1u) * parts();
            for (var n = 0u; n < 100000u && atomicLoad(&mail.arrived) + 1u < goal; n++) {}
        }
        workgroupBarrier();
        storageBarrier();
    }
    note_ticks(group.x, tick);
}
"""

# name: (the right text, the wrong text)
EDITS = {
    "displacement slot": ("fields[displacement_at(step + 1u,", "fields[displacement_at(step,"),
    "spectrum slot": ("fields[spectrum_at(step + 2u,", "fields[spectrum_at(step + 1u,"),
    "stick slot": ("let before = (step + 1u) % 3u;", "let before = step % 3u;"),
    "no quadratic strain": (" - (u.x * u.y - u.z * u.z)", ""),
    "no twist in the load": (" - 2.0 * p.z * u.z", ""),
    "angle clamps": (
        "angle, angle + 1u) % angles()",
        "angle, min(angle + 1u, angles() - 1u)) % angles()",
    ),
}


def edited(right, wrong):
    from optimized.shell.wgsl import kernels

    def source_for(*arguments, real=kernels.source_for):
        assert right in real(*arguments)
        return real(*arguments).replace(right, wrong)

    return patch.object(kernels, "source_for", source_for)


def short_chunks():
    from optimized.shell.wgsl.kernels import WgslKernel

    def advance(self, steps, real=WgslKernel.advance):
        if steps < 4:
            return real(self, steps)
        return np.pad(real(self, steps - 1), [(0, 0), (0, 1), (0, 0)], "edge")

    return patch.object(WgslKernel, "advance", advance)


def counted_barrier():
    from optimized.shell.wgsl import source

    def source_of(name, real=source.source_of):
        return COUNTED_BARRIER if name == "persistent" else real(name)

    return patch.object(source, "source_of", source_of)


def plant(name, fault, backend="wgsl_dispatch", **options):
    @shell_steps.subject(framework="wgpu", name=name, **options)
    def planted(**inputs):
        with fault():
            return steps_on(backend)(**inputs)


for name, edit in EDITS.items():
    plant(name, partial(edited, *edit))
plant("step lost at a chunk's end", short_chunks)
plant("plain reads", counted_barrier, "wgsl_persistent", requires=["gpu"])
