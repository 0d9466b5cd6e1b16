// Mail in plain storage, which a dispatch's end or a storage barrier makes visible.

const RESIDENT = false;

@group(0) @binding(7) var<storage, read_write> mail: array<f32>;

fn send(slot: u32, value: f32) {
    mail[slot] = value;
}

fn receive(slot: u32) -> f32 {
    return mail[slot];
}
