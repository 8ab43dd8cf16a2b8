// The paper's rule. The window holds levels.

__device__ inline Place brightest(Window& window, int row, int column) {
    Place best = {row, column};
    float highest = 0.f;
#pragma unroll
    for (int i = 0; i < 9; ++i) {
        const Place other = {row + i / 3 - 1, column + i % 3 - 1};
        const float level = window.pixel(other.row, other.column);
        if (level >= highest) highest = level, best = other;
    }
    return best;
}

extern "C" __global__ void __launch_bounds__(SEARCH_THREADS, RESIDENT_BLOCKS) paper(const Search search) {
    __shared__ Window window;
    const Place block = block_origin(), stack = stack_origin(), band = band_origin();
    if (has_stack()) {
        const Pixel* frame = search.frames[blockIdx.z];
#pragma unroll ROWS_UNROLLED
        for (int step = 0; step < STACK_ROWS; ++step) {
            float difference[RUN + 2], level[RUN];
            subtract(search, frame, {block.row + stack.row + step, block.column + stack.column}, difference);
#pragma unroll
            for (int i = 0; i < RUN; ++i) level[i] = fmaxf(difference[1 + i], 0.f);  // 0 for NaN
            window.store(stack.row + step, stack.column, level);
        }
    }
    __syncthreads();

    const float threshold = search.threshold;
    const int end = min(band.row + TILE_ROWS, search.height - REACH - block.row);
    for (int row = max(band.row, REACH - block.row); row < end; ++row) {
        const Quad level = window.quad(row, band.column);
        if (fmaxf(fmaxf(level.at[0], level.at[1]), fmaxf(level.at[2], level.at[3])) < threshold) continue;
        const Arms arms = arms_of(window, row, band.column, level);
#pragma unroll
        for (int i = 0; i < QUAD; ++i) {
            const float own = level.at[i];
            const int darker =
                (own > arms.left.at[i]) + (own > arms.right.at[i]) + (own > arms.up.at[i]) + (own > arms.down.at[i]);
            const int column = block.column + band.column + i;
            if (own >= threshold && darker >= 3 && column >= REACH && column < search.width - REACH) {
                const Place point = brightest(window, row, band.column + i);
                mark(search, block.row + point.row, block.column + point.column);
            }
        }
    }
}
