// The adaptive rule. The window holds smoothed values, which are invalid outside the frame.

constexpr int MANTISSA_BITS = 23, EXPONENT_BIAS = 127;
constexpr unsigned ONE_SAMPLE = 1 << 16;  // a tally has the count of samples above the sum of their logarithms
static_assert(MAX_SAMPLES * ((16 << LOG_FRACTION_BITS) - 1) < ONE_SAMPLE, "the sum must not reach the count");

__device__ const unsigned reciprocals[] = {RECIPROCALS};

// Where one is NaN, both the least and the greatest are the other.
__device__ inline float pair(float a, float b) { return fminf(a, b) + fmaxf(a, b); }

__device__ inline void smooth(const Search& search, Window& window) {
    const Place block = block_origin(), stack = stack_origin();
    const Pixel* frame = search.frames[blockIdx.z];
    float above[RUN] = {}, pair_above[RUN] = {};
#pragma unroll ROWS_UNROLLED
    for (int step = -1; step <= STACK_ROWS; ++step) {
        float difference[RUN + 2], smoothed[RUN];
        subtract(search, frame, {block.row + stack.row + step, block.column + stack.column}, difference);
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const float across = pair(difference[i], difference[i + 1]) + pair(difference[i + 1], difference[i + 2]);
            const float pair_below = pair(above[i], across);
            smoothed[i] = pair_above[i] + pair_below;
            above[i] = across, pair_above[i] = pair_below;
        }
        if (step > 0) window.store(stack.row + step - 1, stack.column, smoothed);
    }
}

// Not saturated, which no comparison with a limit can tell, and NaN where unknown.
// Without MENDS it is also NaN wherever an arm is invalid.
template <bool MENDS> __device__ inline Quad contrast(Window& window, int row, int column) {
    const Quad centre = window.quad(row, column);
    const Arms arms = arms_of(window, row, column, centre);
    Quad result;
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
        const float left = arms.left.at[i], right = arms.right.at[i], up = arms.up.at[i], down = arms.down.at[i];
        result.at[i] = 4.f * centre.at[i] - (MENDS ? pair(left, right) + pair(up, down) : left + right + up + down);
    }
    return result;
}

__device__ inline bool is_summit(Window& window, int row, int column) {
    const float own = window.pixel(row, column);
    bool beaten = false;
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        const float other = window.pixel(row + i / 3 - 1, column + i % 3 - 1);
        beaten |= i > 4 ? other >= own : other > own;
    }
    return !beaten;
}

// A float already is the position of the leading one, followed by the bits below it.
__device__ inline unsigned logarithm(float magnitude) {
    return (__float_as_uint(magnitude) >> (MANTISSA_BITS - LOG_FRACTION_BITS)) - (EXPONENT_BIAS << LOG_FRACTION_BITS);
}

// Each row's highest contrast, and the tally for the noise. False if any contrast was NaN.
template <bool MENDS>
__device__ inline bool survey(Window& window, Place band, float (&highest)[TILE_ROWS], unsigned& tally) {
    float sum = 0.f;
    tally = 0;
#pragma unroll
    for (int row = 0; row < TILE_ROWS; ++row) {
        const Quad contrasts = contrast<MENDS>(window, band.row + row, band.column);
        const float own = fmaxf(fmaxf(contrasts.at[0], contrasts.at[1]), fmaxf(contrasts.at[2], contrasts.at[3]));
        highest[row] = MENDS ? fmaxf(own, highest[row]) : own;  // using the first pass's keeps it from being put off
#pragma unroll
        for (int i = 0; i < QUAD; ++i) {
            const float magnitude = fabsf(contrasts.at[i]);
            if (row % 2 == 0 && magnitude > 0.f) tally += ONE_SAMPLE + logarithm(fminf(magnitude, float(MAX_CONTRAST)));
            sum += magnitude;
        }
    }
    return sum + tally >= 0.f;  // with the tally, so that it is not put off either
}

// Every thread of the warp must call this, with the tally of its own columns.
__device__ inline unsigned noise(unsigned tally) {
#pragma unroll
    for (int lanes = 1; lanes < TILE_COLUMNS / QUAD; lanes *= 2) tally += __shfl_xor_sync(ALL_LANES, tally, lanes);
    return tally % ONE_SAMPLE * reciprocals[tally / ONE_SAMPLE] >> MEAN_SHIFT;
}

__device__ inline float limit(unsigned noise, int margin, int threshold) {
    constexpr unsigned ONE = 1 << NOISE_FRACTION_BITS;
    const unsigned sum = noise + margin, exponent = min(int(sum / ONE), 16);  // from 16 on, all saturate
    return min(int((ONE + sum % ONE) << exponent >> NOISE_FRACTION_BITS) + threshold, MAX_CONTRAST - 1);
}

extern "C" __global__ void __launch_bounds__(SEARCH_THREADS, RESIDENT_BLOCKS) adaptive(const Search search) {
    __shared__ Window window;
    if (has_stack()) smooth(search, window);
    __syncthreads();

    const Place block = block_origin(), band = band_origin();
    if (block.row + band.row >= search.height) return;  // the whole warp
    float highest[TILE_ROWS];
    unsigned tally;
    // Smoothing has filled lone holes, so plain sums nearly always do.
    if (!survey<false>(window, band, highest, tally)) {
        __threadfence_block();  // or the first pass's loads are kept for the second, and spill
        survey<true>(window, band, highest, tally);
    }

    // Few rows pass the limit, so their contrasts are computed again rather than kept.
    const float least = limit(noise(tally), search.margin, search.threshold);
    unsigned rows = 0;
#pragma unroll
    for (int row = 0; row < TILE_ROWS; ++row) rows |= unsigned(highest[row] > least) << row;
    for (; rows; rows &= rows - 1) {
        const int row = band.row + __ffs(rows) - 1;
        const Quad contrasts = contrast<true>(window, row, band.column);
#pragma unroll
        for (int i = 0; i < QUAD; ++i)
            if (contrasts.at[i] > least && is_summit(window, row, band.column + i))
                mark(search, block.row + row, block.column + band.column + i);
    }
}
