// One workgroup runs a chunk of steps, and takes the parts in turn.

@compute @workgroup_size(THREADS)
fn main(@builtin(local_invocation_index) index: u32) {
    lane = index;
    var tick = 0u;
    for (; tick <= last_tick(); tick++) {
        for (var part = 0u; part < parts(); part++) {
            run_tick(part_at(part), tick);
        }
        storageBarrier();
    }
    note_ticks(0u, tick);
}
