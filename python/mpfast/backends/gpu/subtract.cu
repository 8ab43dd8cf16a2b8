// A block judges BLOCK_ROWS x BLOCK_COLUMNS pixels in two steps. First each thread loads a column of runs, and
// puts their levels or smoothed values in the block's window. Then each warp judges one band of noise tiles.
// Levels are held as floats: every later sum is a whole number under 2^24, hence exact, floats add twice as fast as
// integers, and NaN marks an invalid pixel for free.

// All that the frames of a launch share. kernels.py has the same layout.
struct Search {
    const Pixel* const* frames;
    const unsigned short* background;  // or null
    unsigned* marks;                   // [frame][row][word]: a bit for each key point
    unsigned* row_counts;              // [frame][row]
    int height, width;
    int pitch;  // of the frames' rows and the background's: a whole number of runs
    int threshold, margin, max_valid;
};

constexpr int QUAD = 4;  // the columns that a thread judges
constexpr int WINDOW_ROWS = BLOCK_ROWS + 2 * REACH, WINDOW_COLUMNS = BLOCK_COLUMNS + 2 * RUN;
constexpr int RUNS = WINDOW_COLUMNS / RUN, STACKS = SEARCH_THREADS / RUNS, STACK_ROWS = WINDOW_ROWS / STACKS;
static_assert(STACKS * STACK_ROWS == WINDOW_ROWS, "the threads' stacks of runs must fill the window");
static_assert(BLOCK_COLUMNS == WARP * QUAD && BLOCK_ROWS == SEARCH_THREADS / WARP * TILE_ROWS, "a warp has one band");
static_assert(REACH <= QUAD, "the arms must lie in the next quads");

template <class T, int COUNT> struct alignas(sizeof(T) * COUNT) Vector {
    T at[COUNT];
};
using Quad = Vector<float, QUAD>;

struct Window {
    Quad quads[WINDOW_ROWS][WINDOW_COLUMNS / QUAD];

    // Rows and columns count from the block's first pixel.
    __device__ Quad& quad(int row, int column) { return quads[row + REACH][unsigned(column + RUN) / QUAD]; }
    __device__ float pixel(int row, int column) { return quad(row, column).at[unsigned(column + RUN) % QUAD]; }

    __device__ void store(int row, int column, const float (&run)[RUN]) {
        quad(row, column) = Quad{{run[0], run[1], run[2], run[3]}};
        quad(row, column + QUAD) = Quad{{run[4], run[5], run[6], run[7]}};
    }
};

struct Place {
    int row, column;
};

__device__ inline Place block_origin() { return {int(blockIdx.y) * BLOCK_ROWS, int(blockIdx.x) * BLOCK_COLUMNS}; }
__device__ inline bool has_stack() { return threadIdx.x < STACKS * RUNS; }
__device__ inline Place stack_origin() {
    return {int(threadIdx.x / RUNS) * STACK_ROWS - REACH, (int(threadIdx.x % RUNS) - 1) * RUN};
}
__device__ inline Place band_origin() { return {int(threadIdx.x / WARP) * TILE_ROWS, int(threadIdx.x % WARP) * QUAD}; }

// The four arms of a quad's pixels.
struct Arms {
    Quad left, right, up, down;
};

__device__ inline Arms arms_of(Window& window, int row, int column, const Quad& centre) {
    const Quad before = window.quad(row, column - QUAD), after = window.quad(row, column + QUAD);
    Arms arms = {{}, {}, window.quad(row - REACH, column), window.quad(row + REACH, column)};
#pragma unroll
    for (int i = 0; i < QUAD; ++i) {
        arms.left.at[i] = (i < REACH ? before : centre).at[(i + QUAD - REACH) % QUAD];
        arms.right.at[i] = (i + REACH < QUAD ? centre : after).at[(i + REACH) % QUAD];
    }
    return arms;
}

__device__ inline float invalid() { return __uint_as_float(0x7FFFFFFF); }

// Every run is aligned. Nothing branches, so that the loads of several rows are in flight together.
constexpr int ROWS_UNROLLED = sizeof(Pixel) == 1 ? 2 : 4;  // more would spill registers
constexpr unsigned BIAS = 0x4B000000;  // 2^23, to which 16 bits are added by an OR; converting is four times slower

__device__ inline void load_words(const unsigned char* pixels, unsigned (&words)[RUN / 4]) {
    const uint2 all = __ldg(reinterpret_cast<const uint2*>(pixels));
    words[0] = all.x, words[1] = all.y;
}

__device__ inline void load_words(const unsigned short* pixels, unsigned (&words)[RUN / 2]) {
    const uint4 all = __ldg(reinterpret_cast<const uint4*>(pixels));
    words[0] = all.x, words[1] = all.y, words[2] = all.z, words[3] = all.w;
}

template <class T> __device__ inline void load_biased(const T* run, int before, int after, float (&values)[RUN + 2]) {
    constexpr int PER_WORD = 4 / sizeof(T);
    unsigned words[RUN / PER_WORD];
    load_words(run, words);
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        const unsigned selector = sizeof(T) == 1 ? 0x7440 + i % 4 : 0x7410 + i % 2 * 0x22;
        values[1 + i] = __uint_as_float(__byte_perm(words[i / PER_WORD], BIAS, selector));
    }
    values[0] = __uint_as_float(BIAS | __ldg(run + before));
    values[RUN + 1] = __uint_as_float(BIAS | __ldg(run + after));
}

// The differences of a run and of the pixel at either end of it.
__device__ inline void subtract(const Search& search, const Pixel* frame, Place at, float (&difference)[RUN + 2]) {
    const bool inside = unsigned(at.row) < unsigned(search.height) && unsigned(at.column) < unsigned(search.width);
    const bool has_before = inside && at.column > 0, has_after = inside && at.column + RUN < search.width;
    const unsigned place = inside ? at.row * search.pitch + at.column : 0;
    const int before = has_before ? -1 : 0, after = has_after ? RUN : 0;
    float pixels[RUN + 2], levels[RUN + 2];
    load_biased(frame + place, before, after, pixels);
    if (HAS_BACKGROUND) load_biased(search.background + place, before, after, levels);
#pragma unroll
    for (int i = 0; i < RUN + 2; ++i) {
        const bool is_padding = VALID_PADDING && at.column + i > search.width;
        const bool exists = i == 0 ? has_before : i == RUN + 1 ? has_after : inside && !is_padding;
        const float highest = exists ? __uint_as_float(BIAS | search.max_valid) : 0.f;
        const float level = HAS_BACKGROUND ? levels[i] : __uint_as_float(BIAS);
        const bool valid = pixels[i] <= highest && level < __uint_as_float(BIAS | INVALID);
        difference[i] = valid ? pixels[i] - level : invalid();
    }
}

// Lists a key point once, however many threads or blocks find it.
__device__ inline void mark(const Search& search, int row, int column) {
    const unsigned long long line = 1ull * blockIdx.z * search.height + row;
    unsigned* word = search.marks + line * ((search.width + WARP - 1) / WARP) + column / WARP;
    const unsigned bit = 1u << column % WARP;
    if (!(atomicOr(word, bit) & bit)) atomicAdd(search.row_counts + line, 1u);
}
