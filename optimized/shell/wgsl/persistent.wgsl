// One dispatch runs a chunk of steps, with one workgroup for each part.
//
// WGSL's atomics are relaxed and its barriers end at the workgroup, so a counter of arrivals would
// publish no other memory. Here the data are the barrier. Each value is an atomic slot of its own,
// which its one reader spins on and empties in the same operation. Every part needs mail from every
// other, so none passes a tick before all have finished the last, and none fills a slot again before
// its reader has taken it. That needs no order between different addresses.

const RESIDENT = true;

const EMPTY = 0xffffffffu; // a NaN, which is sent as another
const MOST_SPINS = 1u << 20u;

@group(0) @binding(7) var<storage, read_write> mail: array<atomic<u32>>;

var<private> has_given_up: bool;

fn send(slot: u32, value: f32) {
    atomicStore(&mail[slot], min(bitcast<u32>(value), EMPTY - 1u));
}

// Nothing promises that the other workgroups run at all. Once one spin gives up, the rest follow.
fn receive(slot: u32) -> f32 {
    var bits = EMPTY;
    for (var spins = 1u; spins < MOST_SPINS && bits == EMPTY && !has_given_up; spins++) {
        bits = atomicExchange(&mail[slot], EMPTY);
        if spins % 256u == 0u {
            has_given_up = atomicLoad(&report.stalled) != 0u;
        }
    }
    if bits == EMPTY && !has_given_up {
        has_given_up = true;
        atomicOr(&report.stalled, 1u);
    }
    return bitcast<f32>(bits);
}

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
    lane = index;
    let part = part_at(group.x);
    var tick = 0u;
    for (; tick <= last_tick(); tick++) {
        run_tick(part, tick);
    }
    note_ticks(group.x, tick);
}
