// The buffers, and how the grid is shared among parts.
// The host puts THREADS and TILE before this, and a function for each size: rows(), angles(),
// unknowns(), parts(), and ring_quads() and column_quads(), the vectors in a ring and a column.

struct Model {
    rows: u32,
    angles: u32,
    unknowns: u32,
    strokes: i32,
    hold_steps: i32,
    strike_row: u32,
    strike_angle: u32,
    pickup_row: u32,
    pickup_angle: u32,
    time_step: f32,
    radial_first: f32,
    radial_second: f32,
    angular_first: f32,
    angular_second: f32,
    stretch_stiffness: f32,
    curvature: f32,
    load_scale: f32,
    force_scale: f32,
    contact_stiffness: f32,
    contact_exponent: f32,
    gap: f32,
    stick_weight: f32,
    downswing: f32,
    upswing: f32,
    miss_depth: f32,
    parts: u32,
    // This chunk:
    first_step: u32,
    steps: u32,
    tables: array<f32>,
}

const MOST_UNKNOWNS = 65u;

const_assert THREADS >= 3u * MOST_UNKNOWNS; // one for each when the player is copied

struct Player {
    step: i32,
    phase: i32,
    stroke: i32,
    hold: i32,
    in_contact: i32,
    has_touched: i32, // the state's `active`, which WGSL reserves
    hand_velocity: f32,
    target_speed: f32,
    peak_compression: f32,
    hand: array<f32, 3>,
    stick: array<array<f32, MOST_UNKNOWNS>, 3>,
}

struct Stroke {
    start: i32,
    speed: f32,
    contact_velocity: f32,
}

// What the host reads after a chunk. `ticks` has those that each part has finished.
struct Report {
    peak_bits: atomic<u32>,
    stalled: atomic<u32>,
    ticks: array<u32>,
}

// Not a uniform: Mesa's software driver would compile the shader again for each new value.
@group(0) @binding(0) var<storage, read> model: Model;
@group(0) @binding(1) var<storage, read> quads: array<vec4f>;
@group(0) @binding(2) var<storage, read_write> strokes: array<Stroke>;
@group(0) @binding(3) var<storage, read_write> stored_player: Player;
@group(0) @binding(4) var<storage, read_write> fields: array<f32>;
@group(0) @binding(5) var<storage, read_write> sound: array<f32>;
@group(0) @binding(6) var<storage, read_write> report: Report;

var<private> lane: u32;

// A part owns a band of rings and a band of columns. The two columns of a wavenumber stay together.
struct Part {
    index: u32,
    first_row: u32,
    rows: u32,
    first_column: u32,
    columns: u32,
}

fn first_row_of(part: u32) -> u32 {
    return part * rows() / parts();
}

fn first_column_of(part: u32) -> u32 {
    let wavenumber = part * (angles() / 2u + 1u) / parts();
    return min(max(2u * wavenumber, 1u) - 1u, angles());
}

fn part_at(index: u32) -> Part {
    let row = first_row_of(index);
    let column = first_column_of(index);
    return Part(index, row, first_row_of(index + 1u) - row, column, first_column_of(index + 1u) - column);
}

fn owner_of(row: u32) -> u32 {
    return ((row + 1u) * parts() - 1u) / rows();
}

// Tiles are padded with zeros to whole vectors.
fn ring_pitch() -> u32 {
    return 4u * ring_quads();
}

fn column_pitch() -> u32 {
    return 4u * column_quads();
}

fn displacement_at(step: u32, row: u32, angle: u32) -> u32 {
    return (step % 3u * rows() + row) * angles() + angle;
}

fn spectrum_at(step: u32, row: u32, column: u32) -> u32 {
    return ((3u + step % 3u) * rows() + row) * angles() + column;
}
