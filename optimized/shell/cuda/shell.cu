// One cluster steps one shell. The host defines ROWS, ANGLES, BLOCKS, GROUPS, MATRICES_ON_CHIP
// and BASIS_IN_REGISTERS.
//
// Each block owns a band of rings and a band of wavenumbers, and a step passes between the two
// four times. A ring's owner works out the two rings beside its band as well, which saves the
// exchanges that the stencils would need. Every block needs mail from every other, so none can fill
// an inbox again before its reader is done with it.

#include "cluster.cuh"
#include "player.cuh"

constexpr int WAVENUMBERS = ANGLES / 2 + 1;
constexpr int RING_QUADS = (ANGLES + 3) / 4, RING_PITCH = 4 * RING_QUADS;
constexpr int COLUMN_QUADS = (ROWS + 3) / 4, COLUMN_PITCH = 4 * COLUMN_QUADS;
constexpr int MOST_RINGS = (ROWS + BLOCKS - 1) / BLOCKS;
constexpr int MOST_WAVES = (WAVENUMBERS + BLOCKS - 1) / BLOCKS;
constexpr int RING_TILE = (MOST_RINGS + 2) * RING_PITCH;  // it begins one ring before the band
constexpr int COLUMN_TILE = 2 * MOST_WAVES * COLUMN_PITCH;  // [wavenumber][cosine, sine][row]
constexpr int MATRIX = COLUMN_QUADS * ROWS;  // in vectors

// A worker keeps one angle, in one of GROUPS rings at a time. One more warp is the player's.
constexpr int WORKERS = (GROUPS * ANGLES + 31) / 32 * 32;
constexpr int THREADS = WORKERS + 32;

constexpr int FIRST_ROW = 3;
constexpr int PEAK_EVERY = 512;

enum Matrix { AIRY, FROM_LOAD, FROM_CURRENT, FROM_PREVIOUS };
enum Barrier { TERMS_READY = 1, DISPLACEMENT_READY, STRESS_AND_FORCE_READY };

// One shell's buffers.
struct Shell {
    const Model* model;
    const float4* quads;
    const float* tables;
    Stroke* strokes;
    Player* player;
    float* fields;
    unsigned* peak_bits;
    float2* sound;
};

struct Shared {
    Inbox<RING_TILE> stress_spectrum, next_spectrum;
    Inbox<COLUMN_TILE> source, load;
    alignas(16) float displacement[RING_TILE], stress[RING_TILE], terms[RING_TILE];
    alignas(16) float spectra[2][COLUMN_TILE];  // this step's and the last, by parity
    float2 free_motion[MOST_WAVES * ROWS];
    float inverse_radius[MOST_RINGS];
    float stick[3][MOST_UNKNOWNS];
    float force;
    Model model;
};

__device__ constexpr int first_row_of(int block) { return block * ROWS / BLOCKS; }
__device__ constexpr int first_wave_of(int block) { return block * WAVENUMBERS / BLOCKS; }
__device__ constexpr int row_owner(int row) { return ((row + 1) * BLOCKS - 1) / ROWS; }
__device__ constexpr int wave_owner(int wave) { return ((wave + 1) * BLOCKS - 1) / WAVENUMBERS; }

// Wavenumber m has columns 2m - 1 and 2m, where those exist.
__device__ constexpr bool is_column(int column) { return 0 <= column && column < ANGLES; }

__device__ inline float* slot(float* ring, int step) { return ring + unsigned(step) % 3 * ROWS * ANGLES; }

__device__ inline float4 quad(const float* values, int index) {
    return reinterpret_cast<const float4*>(values)[index];
}

__device__ inline void add_products(float4& sums, float4 a, float4 b) {
    sums = {fmaf(a.x, b.x, sums.x), fmaf(a.y, b.y, sums.y), fmaf(a.z, b.z, sums.z), fmaf(a.w, b.w, sums.w)};
}

__device__ inline float total(float4 sums) { return (sums.x + sums.y) + (sums.z + sums.w); }

// One row of the analysis or the synthesis.
struct Basis {
    float4 held[BASIS_IN_REGISTERS ? RING_QUADS : 1];
    const float4* row;

    __device__ explicit Basis(const float4* start) : row(start) {
        if constexpr (BASIS_IN_REGISTERS) {
#pragma unroll
            for (int q = 0; q < RING_QUADS; ++q) held[q] = start[q * ANGLES];
        }
    }

    __device__ float times(const float* ring) const {
        float4 sums = {};
#pragma unroll(BASIS_IN_REGISTERS ? RING_QUADS : 4)
        for (int q = 0; q < RING_QUADS; ++q) {
            add_products(sums, BASIS_IN_REGISTERS ? held[q] : __ldg(row + q * ANGLES), quad(ring, q));
        }
        return total(sums);
    }
};

struct Curvatures {
    float along, around, twist;
};

// A block's share of the step, as one of its workers sees it.
struct Worker {
    const Shell& shell;
    Shared& shared;
    const float4* matrices;  // of its wavenumbers
    const int first_row, rings, first_wave, waves;
    const int group, angle;
    const Basis analysis, synthesis;

    __device__ Worker(const Shell& shell, Shared& shared, const float4* matrices, int block)
        : shell(shell), shared(shared), matrices(matrices),
          first_row(first_row_of(block)), rings(first_row_of(block + 1) - first_row),
          first_wave(first_wave_of(block)), waves(first_wave_of(block + 1) - first_wave),
          group(threadIdx.x < GROUPS * ANGLES ? threadIdx.x / ANGLES : ROWS + 2), angle(threadIdx.x % ANGLES),
          analysis(shell.quads + angle), synthesis(shell.quads + RING_QUADS * ANGLES + angle) {}

    // `visit` gets each of this worker's rings, by its place in the tile.
    template <bool WITH_HALO, class Visit>
    __device__ void for_rings(Visit visit) const {
        constexpr int HALO = WITH_HALO ? 2 : 0;
#pragma unroll(MOST_RINGS + HALO <= 2 * GROUPS ? 2 : 1)
        for (int first = 0; first < MOST_RINGS + HALO; first += GROUPS) {
            if (first + group < rings + HALO) visit(first + group + !WITH_HALO);
        }
    }

    // `visit` gets each of this worker's rows of a wavenumber. The last workers take them, since
    // the first have more rings.
    template <class Visit>
    __device__ void for_wave_rows(Visit visit) const {
#pragma unroll 1
        for (int first = 0; first < MOST_WAVES * ROWS; first += WORKERS) {
            const unsigned item = first + WORKERS - 1 - threadIdx.x ^ 31;
            if (item < waves * ROWS) visit(int(item / ROWS), int(item % ROWS));
        }
    }

    __device__ float2 times(Matrix matrix, const float* tile, int wave, int row) const {
        const float4* own = matrices + (4 * wave + matrix) * MATRIX + row;
        const float* columns = tile + 2 * wave * COLUMN_PITCH;
        float4 cosine = {}, sine = {};
#pragma unroll 8
        for (int q = 0; q < COLUMN_QUADS; ++q) {
            const float4 entries = own[q * ROWS];
            add_products(cosine, entries, quad(columns, q));
            add_products(sine, entries, quad(columns, COLUMN_QUADS + q));
        }
        return {total(cosine), total(sine)};
    }

    __device__ Curvatures curvatures(const float* tile, int ring) const {
        const Model& model = shared.model;
        const int left = angle ? angle - 1 : ANGLES - 1, right = angle + 1 < ANGLES ? angle + 1 : 0;
        const float *own = tile + ring * RING_PITCH, *inner = own - RING_PITCH, *outer = own + RING_PITCH;
        const float inverse = shared.inverse_radius[ring - 1], centre = own[angle];
        const float slope = model.radial_first * (outer[angle] - inner[angle]);
        const float turn = model.radial_first * ((outer[right] - inner[right]) - (outer[left] - inner[left]));
        const float around = model.angular_second * ((own[left] - centre) + (own[right] - centre));
        return {
            model.radial_second * ((inner[angle] - centre) + (outer[angle] - centre)),
            inverse * (slope + inverse * around),
            inverse * model.angular_first * (turn - inverse * (own[right] - own[left])),
        };
    }

    __device__ void send_to_rings(Inbox<RING_TILE>& inbox, int wave, int row, float2 pair) const {
        const int column = 2 * (first_wave + wave) - 1, owner = row_owner(row);
        const auto send = [&](int block) {
            const int place = (row + 1 - first_row_of(block)) * RING_PITCH + column;
            if (is_column(column)) inbox.send(block, place, pair.x);
            if (is_column(column + 1)) inbox.send(block, place + 1, pair.y);
        };
        send(owner);
        if (row > 0 && row == first_row_of(owner)) send(owner - 1);
        if (row + 1 < ROWS && row + 1 == first_row_of(owner + 1)) send(owner + 1);
    }

    // Once all have formed their terms.
    __device__ void analyse(Inbox<COLUMN_TILE>& inbox) const {
        const int owner = wave_owner((angle + 1) / 2);
        const int start = (angle + 1 - 2 * first_wave_of(owner)) * COLUMN_PITCH + first_row - 1;
        barrier_sync(TERMS_READY, WORKERS);
        for_rings<false>([&](int ring) {
            inbox.send(owner, start + ring, analysis.times(shared.terms + ring * RING_PITCH));
        });
    }

    __device__ void form_source(int step) const {
        const Model& model = shared.model;
        for_rings<false>([&](int ring) {
            const int row = first_row + ring - 1;
            const Curvatures u = curvatures(shared.displacement, ring);
            const float strain = model.curvature * (u.along + u.around) - (u.along * u.around - u.twist * u.twist);
            const bool inside = FIRST_ROW <= row && row < ROWS - 2;
            shared.terms[ring * RING_PITCH + angle] = inside ? model.stretch_stiffness * strain : 0;
            if (step % PEAK_EVERY == 0 && step > 0 && angle == model.strike_angle) {
                // Floats that are not negative are in the order of their bits.
                atomicMax(shell.peak_bits, __float_as_uint(fabsf(shared.displacement[ring * RING_PITCH + angle])));
            }
        });
    }

    __device__ void form_load() const {
        const Model& model = shared.model;
        for_rings<false>([&](int ring) {
            const int row = first_row + ring - 1;
            const Curvatures u = curvatures(shared.displacement, ring), p = curvatures(shared.stress, ring);
            float pressure = p.along * u.around + u.along * p.around - 2 * p.twist * u.twist -
                             model.curvature * (p.along + p.around);
            if (row == model.strike_row && angle == model.strike_angle) pressure -= model.force_scale * shared.force;
            const bool inside = FIRST_ROW <= row && row < ROWS - 1;
            shared.terms[ring * RING_PITCH + angle] = inside ? model.load_scale * pressure : 0;
        });
    }

    __device__ void advance(int step) const {
        float* stored = slot(shell.fields + 3 * ROWS * ANGLES, step + 1);
        for_wave_rows([&](int wave, int row) {
            const float2 free = shared.free_motion[wave * ROWS + row];
            const float2 forced = times(FROM_LOAD, shared.load.values, wave, row);
            const float2 next = {free.x + forced.x, free.y + forced.y};
            send_to_rings(shared.next_spectrum, wave, row, next);
            const int column = 2 * (first_wave + wave) - 1;
            float* kept = shared.spectra[(step + 1) & 1] + 2 * wave * COLUMN_PITCH + row;
            if (is_column(column)) stored[row * ANGLES + column] = kept[0] = next.x;
            if (is_column(column + 1)) stored[row * ANGLES + column + 1] = kept[COLUMN_PITCH] = next.y;
        });
    }

    __device__ void fetch(int step) const {
        for_rings<true>([&](int ring) {
            const int row = first_row + ring - 1;
            if (0 <= row && row < ROWS) {
                shared.displacement[ring * RING_PITCH + angle] = slot(shell.fields, step)[row * ANGLES + angle];
            }
        });
        for_wave_rows([&](int wave, int row) {
            for (int side = 0; side < 2; ++side) {
                const int column = 2 * (first_wave + wave) - 1 + side, place = (2 * wave + side) * COLUMN_PITCH + row;
                if (!is_column(column)) continue;
                float* ring = shell.fields + 3 * ROWS * ANGLES + row * ANGLES + column;
                shared.spectra[step & 1][place] = *slot(ring, step);
                shared.spectra[(step + 1) & 1][place] = *slot(ring, step + 2);
            }
        });
    }

    __device__ void run(int first_step, int steps, bool is_struck) const {
        const Model& model = shared.model;
        const int everyone = is_struck ? THREADS : WORKERS;
        const int ring_mail = (min(first_row + rings + 1, ROWS) - max(first_row - 1, 0)) * ANGLES;
        const int column_mail = (min(2 * (first_wave + waves) - 1, ANGLES) - max(2 * first_wave - 1, 0)) * ROWS;
        const int pickup_ring = model.pickup_row + 1 - first_row;
        const bool hears = angle == model.pickup_angle && 1 <= pickup_ring && pickup_ring <= rings &&
                           pickup_ring % GROUPS == group;
        const float* pickup = shell.fields + model.pickup_row * ANGLES + angle;
        float heard = hears ? *slot(const_cast<float*>(pickup), first_step) : 0;
        float last_change = hears ? heard - *slot(const_cast<float*>(pickup), first_step + 2) : 0;
        fetch(first_step);

        for (int done = 0; done < steps; ++done) {
            const int step = first_step + done;
            barrier_sync(DISPLACEMENT_READY, everyone);
            form_source(step);
            analyse(shared.source);
            if (threadIdx.x == 0) {
                shared.source.expect(column_mail);
                shared.stress_spectrum.expect(ring_mail);
                shared.load.expect(column_mail);
                shared.next_spectrum.expect(ring_mail);
            }
            // The free motion needs no mail, so its two products fill two waits.
            for_wave_rows([&](int wave, int row) {
                shared.free_motion[wave * ROWS + row] = times(FROM_PREVIOUS, shared.spectra[(step + 1) & 1], wave, row);
            });

            shared.source.wait(done);
            for_wave_rows([&](int wave, int row) {
                send_to_rings(shared.stress_spectrum, wave, row, times(AIRY, shared.source.values, wave, row));
            });

            shared.stress_spectrum.wait(done);
            for_rings<true>([&](int ring) {
                shared.stress[ring * RING_PITCH + angle] = synthesis.times(shared.stress_spectrum.values + ring * RING_PITCH);
            });
            barrier_sync(STRESS_AND_FORCE_READY, everyone);
            form_load();
            analyse(shared.load);
            for_wave_rows([&](int wave, int row) {
                const float2 share = times(FROM_CURRENT, shared.spectra[step & 1], wave, row);
                float2& free = shared.free_motion[wave * ROWS + row];
                free = {free.x + share.x, free.y + share.y};
            });

            shared.load.wait(done);
            advance(step);

            shared.next_spectrum.wait(done);
            for_rings<true>([&](int ring) {
                const float height = synthesis.times(shared.next_spectrum.values + ring * RING_PITCH);
                shared.displacement[ring * RING_PITCH + angle] = height;
                if (1 <= ring && ring <= rings) slot(shell.fields, step + 1)[(first_row + ring - 1) * ANGLES + angle] = height;
                if (hears && ring == pickup_ring) {
                    const float change = height - heard;
                    shell.sound[done].x = __fdividef(change - last_change, model.time_step * model.time_step);
                    heard = height;
                    last_change = change;
                }
            });
        }
    }
};

// It hands over the force first, and moves the stick while the workers go on.
__device__ void play(const Shell& shell, Shared& shared, int first_row, int steps) {
    const Model& model = shared.model;
    const int lane = threadIdx.x % 32, tip = model.unknowns - 2;
    const float& shell_height = shared.displacement[(model.strike_row + 1 - first_row) * RING_PITCH + model.strike_angle];
    Hand hand = shell.player->hand;
    for (int i = lane; i < 3 * MOST_UNKNOWNS; i += 32) shared.stick[i % 3][i / 3] = shell.player->stick[i % 3][i / 3];

    for (int done = 0; done < steps; ++done) {
        const float *now = shared.stick[(hand.step + 2) % 3], *before = shared.stick[(hand.step + 1) % 3];
        barrier_sync(DISPLACEMENT_READY, THREADS);
        const float compression = shell_height - now[tip] - model.gap;
        const float force = contact_force(model, compression);
        if (lane == 0) shared.force = force;
        __syncwarp();
        barrier_arrive(STRESS_AND_FORCE_READY, THREADS);

        if (lane == 0) {
            shell.sound[done].y = force;
            if (compression > 0 && !hand.in_contact && hand.stroke < model.strokes) {
                float& noted = shell.strokes[hand.stroke].contact_velocity;
                if (noted == 0) noted = (now[tip] - before[tip]) / model.time_step;
            }
        }
        hand.in_contact = compression > 0;
        if (hand.in_contact) {
            hand.has_touched = 1;
            hand.peak_compression = fmaxf(hand.peak_compression, compression);
        }
        for (int i = lane; i < model.unknowns; i += 32) {
            shared.stick[hand.step % 3][i] = moved_stick(model, hand, shell.tables + ROWS + i, now, before, force);
        }
        move_hand(model, hand, shell.strokes);
        __syncwarp();
    }
    if (lane == 0) shell.player->hand = hand;
    for (int i = lane; i < 3 * MOST_UNKNOWNS; i += 32) shell.player->stick[i % 3][i / 3] = shared.stick[i % 3][i / 3];
}

extern "C" __global__ void __cluster_dims__(BLOCKS, 1, 1) __launch_bounds__(THREADS, 1)
step_shells(const Shell* shells, int steps) {
    extern __shared__ float4 memory[];
    constexpr int ON_CHIP = MATRICES_ON_CHIP ? 4 * MOST_WAVES * MATRIX : 0;
    Shared& shared = *reinterpret_cast<Shared*>(memory + ON_CHIP);
    const Shell shell = shells[blockIdx.x / BLOCKS];
    const int block = blockIdx.x % BLOCKS, first_row = first_row_of(block);
    const int first_step = shell.player->hand.step;

    // The padding of every tile, and the columns that a wavenumber lacks, stay zero.
    for (int i = threadIdx.x; i < sizeof(Shared) / 4; i += THREADS) reinterpret_cast<int*>(&shared)[i] = 0;
    __syncthreads();
    const float4* stored = shell.quads + 2 * RING_QUADS * ANGLES + 4 * first_wave_of(block) * MATRIX;
    const int own_quads = 4 * (first_wave_of(block + 1) - first_wave_of(block)) * MATRIX;
    for (int i = threadIdx.x; i < min(own_quads, ON_CHIP); i += THREADS) memory[i] = stored[i];
    for (int i = threadIdx.x; i < first_row_of(block + 1) - first_row; i += THREADS) {
        shared.inverse_radius[i] = shell.tables[first_row + i];
    }
    if (threadIdx.x == 0) {
        shared.model = *shell.model;
        shared.source.open();
        shared.stress_spectrum.open();
        shared.load.open();
        shared.next_spectrum.open();
    }
    cluster_sync();

    const bool is_struck = row_owner(shared.model.strike_row) == block;
    if (threadIdx.x < WORKERS) {
        Worker(shell, shared, MATRICES_ON_CHIP ? memory : stored, block).run(first_step, steps, is_struck);
    } else if (is_struck) {
        play(shell, shared, first_row, steps);
    }
    cluster_sync();  // no block leaves while its mail is on the way
}

// For the host, which must ask for this much.
extern "C" __global__ void shared_bytes(int* bytes) {
    *bytes = sizeof(Shared) + (MATRICES_ON_CHIP ? 4 * MOST_WAVES * MATRIX * sizeof(float4) : 0);
}
