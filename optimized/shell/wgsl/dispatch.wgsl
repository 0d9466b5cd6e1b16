// One dispatch for each tick, and one workgroup for each part. A part counts its own ticks, so
// every dispatch of a chunk is the same command.

var<workgroup> next_tick: u32;

@compute @workgroup_size(THREADS)
fn main(@builtin(workgroup_id) group: vec3u, @builtin(local_invocation_index) index: u32) {
    lane = index;
    if lane == 0u {
        next_tick = report.ticks[group.x];
    }
    let tick = workgroupUniformLoad(&next_tick);
    run_tick(part_at(group.x), tick);
    note_ticks(group.x, tick + 1u);
}
