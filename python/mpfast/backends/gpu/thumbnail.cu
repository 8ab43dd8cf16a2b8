// The despiked thumbnail. A warp takes a row of cells, and a thread every 32nd of them.

struct Steps {
    unsigned logarithms, count;
};

__device__ inline Vector<int, CELL_SIDE> thumbnail_levels(const Search& search, const Pixel* frame, unsigned place) {
    const auto pixels = *reinterpret_cast<const Vector<Pixel, CELL_SIDE>*>(frame + place);
    Vector<unsigned short, CELL_SIDE> background = {};
    if (HAS_BACKGROUND) background = *reinterpret_cast<const decltype(background)*>(search.background + place);
    Vector<int, CELL_SIDE> levels;
#pragma unroll
    for (int i = 0; i < CELL_SIDE; ++i) {
        const bool valid = pixels.at[i] <= min(search.max_valid, INVALID - 1) && background.at[i] != INVALID;
        const int level = pixels.at[i] - background.at[i] + HAS_BACKGROUND * DIFFERENCE_BIAS;
        levels.at[i] = valid ? min(max(level, 0), INVALID - 1) : INVALID;
    }
    return levels;
}

// `cells` is [frame][row][column], and `steps` [frame][row].
extern "C" __global__ void thumbnail(const Search search, int shift, unsigned short* cells, Steps* steps) {
    const int rows = search.height / CELL_SIDE, columns = search.width / CELL_SIDE;
    const int row = (blockIdx.x * COMPACT_THREADS + threadIdx.x) / WARP;
    if (row >= rows) return;  // the whole warp
    const Pixel* frame = search.frames[blockIdx.y];
    const unsigned long long line = 1ull * blockIdx.y * rows + row;
    const bool sampled = row * CELL_SIDE % TILE_ROWS == 0;
    Steps own = {};
    for (int column = threadIdx.x % WARP; column < columns; column += WARP) {
        int sum = 0, highest = 0;
#pragma unroll
        for (int down = 0; down < CELL_SIDE; down += 2) {
            const unsigned place = (row * CELL_SIDE + down) * search.pitch + column * CELL_SIDE;
            const auto above = thumbnail_levels(search, frame, place);
            const auto below = thumbnail_levels(search, frame, place + search.pitch);
#pragma unroll
            for (int i = 0; i < CELL_SIDE; ++i) {
                const int lower = min(above.at[i], below.at[i ^ 1]), higher = max(above.at[i], below.at[i ^ 1]);
                sum += lower, highest = max(highest, lower);
                if (down == 0 && sampled && higher != INVALID && higher != lower)
                    own.logarithms += logarithm(float(higher - lower)), ++own.count;
            }
        }
        cells[line * columns + column] = highest == INVALID ? INVALID : min(sum >> shift, INVALID - 1);
    }
    for (int lanes = 1; sampled && lanes < WARP; lanes *= 2) {
        own.logarithms += __shfl_xor_sync(ALL_LANES, own.logarithms, lanes);
        own.count += __shfl_xor_sync(ALL_LANES, own.count, lanes);
    }
    if (threadIdx.x % WARP == 0) steps[line] = own;
}
