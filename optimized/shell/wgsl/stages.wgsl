// A step is four ticks. Ticks 0 and 2 work along rings, and ticks 1 and 3 down columns, so each
// ends by sending its results to their next owners. A ring's owner works out the two rings beside
// its band as well, which saves the exchanges that the stencils would need.
//
// The kernel supplies send(), receive() and RESIDENT: whether a workgroup keeps one part, and so
// its workgroup memory, for a whole chunk.

const AIRY = 0u;
const FROM_LOAD = 1u;
const FROM_CURRENT = 2u;
const FROM_PREVIOUS = 3u;

const FIRST_ROW = 3u;
const PEAK_EVERY = 512u;

// A tile of rings begins with the one before the part's band.
var<workgroup> operand: array<f32, TILE>; // what the next product reads
var<workgroup> result: array<f32, TILE>;
var<workgroup> displacement: array<f32, TILE>; // rings
var<workgroup> current: array<f32, TILE>; // the spectrum's columns
var<workgroup> previous: array<f32, TILE>;

// A chunk has one tick more than four a step: the last finishes a step, and begins none.
fn last_tick() -> u32 {
    return 4u * model.steps;
}

fn run_tick(part: Part, tick: u32) {
    let step = model.first_step + tick / 4u;
    let is_struck = part.index == owner_of(model.strike_row);
    let must_fetch = !RESIDENT || tick < 4u;
    if tick % 2u == 0u {
        if tick == 0u || (tick % 4u == 2u && !RESIDENT) {
            fetch_displacement(part, step);
        }
        if is_struck && must_fetch && tick % 4u == 0u {
            fetch_player();
        }
        if tick > 0u {
            receive_rings(part);
            workgroupBarrier();
            synthesise(part, step, tick % 4u == 0u);
        }
        workgroupBarrier();
        if tick < last_tick() {
            form_ring_terms(part, step, tick % 4u == 0u);
            workgroupBarrier();
            analyse(part);
        }
        if is_struck && tick % 4u == 0u {
            if tick < last_tick() {
                strike(step, displacement[in_tile(part, model.strike_row, model.strike_angle)]);
            }
            if !RESIDENT || tick == last_tick() {
                workgroupBarrier();
                store_player();
            }
        }
    } else {
        if tick % 4u == 3u && must_fetch {
            fetch_spectrum(part, step);
        }
        receive_columns(part);
        workgroupBarrier();
        if tick % 4u == 1u {
            airy_solve(part);
        } else {
            advance(part, step);
        }
    }
    workgroupBarrier();
}

fn in_tile(part: Part, row: u32, angle: u32) -> u32 {
    return (row + 1u - part.first_row) * ring_pitch() + angle;
}

// Mail: the columns' slots, and then each part's own for its rings, so that a slot has one reader.
fn column_slot(row: u32, column: u32) -> u32 {
    return column * rows() + row;
}

fn ring_slot(reader: u32, row: u32, column: u32) -> u32 {
    return (rows() + row + 2u * reader + 1u) * angles() + column;
}

fn send_to_rings(row: u32, column: u32, value: f32) {
    let owner = owner_of(row);
    send(ring_slot(owner, row, column), value);
    if row > 0u && row == first_row_of(owner) {
        send(ring_slot(owner - 1u, row, column), value);
    }
    if row + 1u < rows() && row + 1u == first_row_of(owner + 1u) {
        send(ring_slot(owner + 1u, row, column), value);
    }
}

fn receive_rings(part: Part) {
    for (var i = lane; i < (part.rows + 2u) * ring_pitch(); i += THREADS) {
        let row = part.first_row + i / ring_pitch() - 1u; // before the first, it wraps
        let column = i % ring_pitch();
        var value = 0.0;
        if row < rows() && column < angles() {
            value = receive(ring_slot(part.index, row, column));
        }
        operand[i] = value;
    }
}

fn receive_columns(part: Part) {
    for (var i = lane; i < part.columns * column_pitch(); i += THREADS) {
        let row = i % column_pitch();
        var value = 0.0;
        if row < rows() {
            value = receive(column_slot(row, part.first_column + i / column_pitch()));
        }
        operand[i] = value;
    }
}

fn fetch_displacement(part: Part, step: u32) {
    for (var i = lane; i < (part.rows + 2u) * angles(); i += THREADS) {
        let row = part.first_row + i / angles() - 1u;
        if row < rows() {
            displacement[in_tile(part, row, i % angles())] = fields[displacement_at(step, row, i % angles())];
        }
    }
}

fn fetch_spectrum(part: Part, step: u32) {
    for (var i = lane; i < part.columns * column_pitch(); i += THREADS) {
        let row = i % column_pitch();
        let column = part.first_column + i / column_pitch();
        current[i] = 0.0;
        previous[i] = 0.0;
        if row < rows() {
            current[i] = fields[spectrum_at(step, row, column)];
            previous[i] = fields[spectrum_at(step + 2u, row, column)];
        }
    }
}

fn operand_quad(i: u32) -> vec4f {
    return vec4f(operand[i], operand[i + 1u], operand[i + 2u], operand[i + 3u]);
}

fn total(sums: vec4f) -> f32 {
    return (sums.x + sums.y) + (sums.z + sums.w);
}

// One ring of the operand, times the analysis (0) or the synthesis (1).
fn transformed(direction: u32, start: u32, place: u32) -> f32 {
    var sums = vec4f();
    for (var q = 0u; q < ring_quads(); q++) {
        sums = fma(quads[(direction * ring_quads() + q) * angles() + place], operand_quad(start + 4u * q), sums);
    }
    return total(sums);
}

// The displacement at the start of a step, or else the Airy function.
fn synthesise(part: Part, step: u32, is_displacement: bool) {
    for (var i = lane; i < (part.rows + 2u) * angles(); i += THREADS) {
        let row = part.first_row + i / angles() - 1u;
        let angle = i % angles();
        let start = i / angles() * ring_pitch();
        let value = transformed(1u, start, angle);
        if !is_displacement {
            result[start + angle] = value;
            continue;
        }
        displacement[start + angle] = value;
        if row - part.first_row < part.rows {
            fields[displacement_at(step, row, angle)] = value;
            if row == model.pickup_row && angle == model.pickup_angle {
                let last = fields[displacement_at(step + 2u, row, angle)];
                let change = (value - last) - (last - fields[displacement_at(step + 1u, row, angle)]);
                sound[2u * (step - 1u - model.first_step)] = change / (model.time_step * model.time_step);
            }
        }
    }
}

fn analyse(part: Part) {
    for (var i = lane; i < part.rows * angles(); i += THREADS) {
        let value = transformed(0u, i / angles() * ring_pitch(), i % angles());
        send(column_slot(part.first_row + i / angles(), i % angles()), value);
    }
}

// Along the radius, around the ring, and the twist. Each vector is one ring, at three angles.
fn curvatures(inner: vec3f, own: vec3f, outer: vec3f, inverse: f32) -> vec3f {
    let slope = model.radial_first * (outer - inner);
    let around = model.angular_second * ((own.x - own.y) + (own.z - own.y));
    return vec3f(
        model.radial_second * ((inner.y - own.y) + (outer.y - own.y)),
        inverse * (slope.y + inverse * around),
        inverse * model.angular_first * ((slope.z - slope.x) - inverse * (own.z - own.x)),
    );
}

fn displacements(at: vec3u) -> vec3f {
    return vec3f(displacement[at.x], displacement[at.y], displacement[at.z]);
}

fn stresses(at: vec3u) -> vec3f {
    return vec3f(result[at.x], result[at.y], result[at.z]);
}

// The source of the Airy function at the start of a step, or else the load.
fn form_ring_terms(part: Part, step: u32, is_source: bool) {
    let pitch = ring_pitch();
    for (var i = lane; i < part.rows * pitch; i += THREADS) {
        let row = part.first_row + i / pitch;
        let angle = i % pitch;
        let neighbours = vec3u(angle + angles() - 1u, angle, angle + 1u) % angles();
        let at = in_tile(part, row, 0u) + neighbours;
        var value = 0.0;
        if angle < angles() && row >= FIRST_ROW && row + 1u + u32(is_source) < rows() {
            let u = curvatures(displacements(at - pitch), displacements(at), displacements(at + pitch), model.tables[row]);
            if is_source {
                value = model.stretch_stiffness * (model.curvature * (u.x + u.y) - (u.x * u.y - u.z * u.z));
            } else {
                let p = curvatures(stresses(at - pitch), stresses(at), stresses(at + pitch), model.tables[row]);
                var pressure = p.x * u.y + u.x * p.y - 2.0 * p.z * u.z - model.curvature * (p.x + p.y);
                if row == model.strike_row && angle == model.strike_angle {
                    pressure -= model.force_scale * force_at(step);
                }
                value = model.load_scale * pressure;
            }
        }
        operand[i] = value;
        if is_source && angle == model.strike_angle && step > 0u && step % PEAK_EVERY == 0u {
            // Floats that are not negative are in the order of their bits.
            atomicMax(&report.peak_bits, bitcast<u32>(abs(displacement[at.y])));
        }
    }
}

fn force_at(step: u32) -> f32 {
    if RESIDENT {
        return contact_force;
    }
    return sound[2u * (step - model.first_step) + 1u];
}

// Where a row of one of a column's matrices begins. Its next vector is rows() further on.
fn matrix_at(matrix: u32, column: u32, row: u32) -> u32 {
    let fourier = 2u * ring_quads() * angles();
    return fourier + (4u * ((column + 1u) / 2u) + matrix) * column_quads() * rows() + row;
}

fn airy_solve(part: Part) {
    for (var i = lane; i < part.columns * rows(); i += THREADS) {
        let row = i % rows();
        let column = part.first_column + i / rows();
        let start = i / rows() * column_pitch();
        var sums = vec4f();
        for (var q = 0u; q < column_quads(); q++) {
            sums = fma(quads[matrix_at(AIRY, column, row) + q * rows()], operand_quad(start + 4u * q), sums);
        }
        send_to_rings(row, column, total(sums));
    }
}

fn advance(part: Part, step: u32) {
    for (var i = lane; i < part.columns * rows(); i += THREADS) {
        let row = i % rows();
        let column = part.first_column + i / rows();
        let start = i / rows() * column_pitch();
        var free = vec4f();
        var forced = vec4f();
        for (var q = 0u; q < column_quads(); q++) {
            let p = start + 4u * q;
            let now = vec4f(current[p], current[p + 1u], current[p + 2u], current[p + 3u]);
            let before = vec4f(previous[p], previous[p + 1u], previous[p + 2u], previous[p + 3u]);
            free = fma(quads[matrix_at(FROM_CURRENT, column, row) + q * rows()], now, free);
            free = fma(quads[matrix_at(FROM_PREVIOUS, column, row) + q * rows()], before, free);
            forced = fma(quads[matrix_at(FROM_LOAD, column, row) + q * rows()], operand_quad(p), forced);
        }
        let value = total(free) + total(forced);
        send_to_rings(row, column, value);
        fields[spectrum_at(step + 1u, row, column)] = value;
        result[start + row] = value;
    }
    if RESIDENT {
        workgroupBarrier();
        for (var i = lane; i < part.columns * rows(); i += THREADS) {
            let p = i / rows() * column_pitch() + i % rows();
            previous[p] = current[p];
            current[p] = result[p];
        }
    }
}

// A driver may cap the turns of all of a shader's loops together, and say nothing. Then this one,
// whose bound the compiler cannot know, is cut short too.
fn note_ticks(part: u32, ticks: u32) {
    var turns = 0u;
    for (var bits = model.rows; bits > 0u; bits >>= 1u) {
        turns += 1u;
    }
    if turns != firstLeadingBit(model.rows) + 1u {
        atomicOr(&report.stalled, 2u);
    }
    if lane == 0u {
        report.ticks[part] = ticks;
    }
}
