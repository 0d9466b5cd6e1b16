// The contact, the stick and the hand. The part that owns the struck ring runs them.

const WAIT = 0;
const SWING = 1;
const COAST = 2;
const HOLD = 3;
const RETURN = 4;
const PARK = 5;

var<workgroup> player: Player;
var<workgroup> contact_force: f32;

fn strike(step: u32, shell_height: f32) {
    let now = (step + 2u) % 3u;
    let before = (step + 1u) % 3u;
    let tip = player.stick[now][unknowns() - 2u];
    let compression = shell_height - tip - model.gap;
    var force = 0.0;
    if !(compression <= 0.0) { // also for NaN, which must reach the sound
        force = model.contact_stiffness * pow(compression, model.contact_exponent);
    }
    if lane < unknowns() {
        player.stick[step % 3u][lane] = moved_stick(now, before, force);
    }
    workgroupBarrier();
    if lane == 0u {
        note_contact(compression, (tip - player.stick[before][unknowns() - 2u]) / model.time_step);
        move_hand(i32(step));
        player.step = i32(step + 1u);
        contact_force = force;
        sound[2u * (step - model.first_step) + 1u] = force;
    }
}

fn stick_column(column: u32) -> f32 {
    return model.tables[rows() + column * unknowns() + lane];
}

fn moved_stick(now: u32, before: u32, force: f32) -> f32 {
    let dt = model.time_step;
    let hand = vec3f(player.hand[0], player.hand[1], player.hand[2]);
    let height = model.stick_weight * hand.y + 0.5 * (1.0 - model.stick_weight) * (hand.z + hand.x);
    let driven = dt * dt * (force * stick_column(3u) - height * stick_column(2u))
        - 0.5 * dt * (hand.z - hand.x) * stick_column(1u)
        - (hand.z - 2.0 * hand.y + hand.x) * stick_column(0u);
    var sum = 0.0;
    for (var p = 0u; p < unknowns(); p++) {
        sum += stick_column(4u + p) * player.stick[now][p];
        sum += stick_column(4u + unknowns() + p) * player.stick[before][p];
    }
    return sum + driven;
}

fn note_contact(compression: f32, tip_velocity: f32) {
    if compression > 0.0 {
        if player.in_contact == 0 && player.stroke < model.strokes {
            if strokes[player.stroke].contact_velocity == 0.0 {
                strokes[player.stroke].contact_velocity = tip_velocity;
            }
        }
        player.has_touched = 1;
        player.peak_compression = max(player.peak_compression, compression);
    }
    player.in_contact = i32(compression > 0.0);
}

fn move_hand(step: i32) {
    let dt = model.time_step;
    let height = player.hand[2];
    let top_speed = player.target_speed;
    var velocity = player.hand_velocity;
    switch player.phase {
        case WAIT: {
            if player.stroke < model.strokes && step >= strokes[player.stroke].start {
                player.target_speed = strokes[player.stroke].speed;
                player.phase = SWING;
            }
        }
        case SWING, COAST: {
            let swinging = player.phase == SWING;
            if swinging {
                velocity = max(velocity - model.downswing * dt, -top_speed);
            }
            if player.in_contact != 0 {
                player.hold = model.hold_steps;
                player.phase = HOLD;
            } else if swinging && velocity <= -top_speed {
                player.phase = COAST;
            } else if !swinging && height <= -model.miss_depth {
                player.phase = RETURN;
            }
        }
        case HOLD: {
            player.hold -= 1;
            if player.hold <= 0 {
                player.phase = RETURN;
            }
        }
        case RETURN: {
            velocity = min(velocity + model.upswing * dt, 0.5 * top_speed);
            if velocity > 0.0 && height >= -velocity * velocity / (2.0 * model.upswing) {
                player.phase = PARK;
            }
        }
        default: {
            velocity -= model.upswing * dt;
            if velocity <= 0.0 || height >= 0.0 {
                velocity = 0.0;
                player.stroke += 1;
                player.phase = WAIT;
            }
        }
    }
    player.hand_velocity = velocity;
    player.hand = array(player.hand[1], height, height + velocity * dt);
}

// A struct's copy by one thread would be some two hundred loads in a row.
fn fetch_player() {
    if lane == 0u {
        player.step = stored_player.step;
        player.phase = stored_player.phase;
        player.stroke = stored_player.stroke;
        player.hold = stored_player.hold;
        player.in_contact = stored_player.in_contact;
        player.has_touched = stored_player.has_touched;
        player.hand_velocity = stored_player.hand_velocity;
        player.target_speed = stored_player.target_speed;
        player.peak_compression = stored_player.peak_compression;
        player.hand = stored_player.hand;
    }
    if lane < 3u * MOST_UNKNOWNS {
        player.stick[lane % 3u][lane / 3u] = stored_player.stick[lane % 3u][lane / 3u];
    }
}

fn store_player() {
    if lane == 0u {
        stored_player.step = player.step;
        stored_player.phase = player.phase;
        stored_player.stroke = player.stroke;
        stored_player.hold = player.hold;
        stored_player.in_contact = player.in_contact;
        stored_player.has_touched = player.has_touched;
        stored_player.hand_velocity = player.hand_velocity;
        stored_player.target_speed = player.target_speed;
        stored_player.peak_compression = player.peak_compression;
        stored_player.hand = player.hand;
    }
    if lane < 3u * MOST_UNKNOWNS {
        stored_player.stick[lane % 3u][lane / 3u] = player.stick[lane % 3u][lane / 3u];
    }
}
