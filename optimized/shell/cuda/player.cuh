// The contact, the stick and the hand, on one warp.

constexpr int MOST_UNKNOWNS = 65;

struct Model {
    int rows, angles, unknowns, strokes, hold_steps;
    int strike_row, strike_angle, pickup_row, pickup_angle;
    float time_step, radial_first, radial_second, angular_first, angular_second;
    float stretch_stiffness, curvature, load_scale, force_scale, contact_stiffness;
    float contact_exponent, gap, stick_weight, downswing, upswing, miss_depth;
};

enum Phase { WAIT, SWING, COAST, HOLD, RETURN, PARK };

struct Hand {
    int step, phase, stroke, hold, in_contact, has_touched;
    float velocity, target_speed, peak_compression;
    float before, now, after;  // its height
};

struct Player {
    Hand hand;
    float stick[3][MOST_UNKNOWNS];
};

struct Stroke {
    int start;
    float speed, contact_velocity;
};

__device__ inline float contact_force(const Model& model, float compression) {
    // NaN must reach the sound.
    return compression <= 0 ? 0 : model.contact_stiffness * powf(compression, model.contact_exponent);
}

// `columns` has the four that drive it, and then those of this step's and the last step's matrix.
__device__ inline float moved_stick(const Model& model, const Hand& hand, const float* columns,
                                    const float* now, const float* before, float force) {
    const int n = model.unknowns;
    const float dt = model.time_step, weight = model.stick_weight;
    const float height = weight * hand.now + 0.5f * (1 - weight) * (hand.after + hand.before);
    const float driven = dt * dt * (force * columns[3 * n] - height * columns[2 * n]) -
                         0.5f * dt * (hand.after - hand.before) * columns[n] -
                         (hand.after - 2 * hand.now + hand.before) * columns[0];
    float sum = 0;
#pragma unroll 6
    for (int p = 0; p < n; ++p) {
        sum = fmaf(columns[(4 + p) * n], now[p], sum);
        sum = fmaf(columns[(4 + n + p) * n], before[p], sum);
    }
    return sum + driven;
}

__device__ inline void move_hand(const Model& model, Hand& hand, const Stroke* strokes) {
    const float dt = model.time_step, height = hand.after;
    float velocity = hand.velocity;
    if (hand.phase == WAIT) {
        if (hand.stroke < model.strokes && hand.step >= strokes[hand.stroke].start) {
            hand.target_speed = strokes[hand.stroke].speed;
            hand.phase = SWING;
        }
    } else if (hand.phase == SWING || hand.phase == COAST) {
        const bool swinging = hand.phase == SWING;
        if (swinging) velocity = fmaxf(velocity - model.downswing * dt, -hand.target_speed);
        if (hand.in_contact) {
            hand.hold = model.hold_steps;
            hand.phase = HOLD;
        } else if (swinging ? velocity <= -hand.target_speed : height <= -model.miss_depth) {
            hand.phase = swinging ? COAST : RETURN;
        }
    } else if (hand.phase == HOLD) {
        if (--hand.hold <= 0) hand.phase = RETURN;
    } else if (hand.phase == RETURN) {
        velocity = fminf(velocity + model.upswing * dt, 0.5f * hand.target_speed);
        if (velocity > 0 && height >= -velocity * velocity / (2 * model.upswing)) hand.phase = PARK;
    } else {
        velocity -= model.upswing * dt;
        if (velocity <= 0 || height >= 0) {
            velocity = 0;
            hand.stroke += 1;
            hand.phase = WAIT;
        }
    }
    hand.velocity = velocity;
    hand.before = hand.now;
    hand.now = height;
    hand.after = height + velocity * dt;
    hand.step += 1;
}
