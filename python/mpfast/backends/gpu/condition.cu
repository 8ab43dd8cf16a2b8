// Any pixel to 16 bits, in planes whose rows are aligned for the rules' wide loads.

struct Exposure {
    const Pixel* pixels;
    const unsigned char* invalid;      // or null
    const unsigned short* conversion;  // of a raw frame
};

// All that the frames of a launch share. kernels.py has the same layout.
struct Levels {
    const Exposure* frames;
    unsigned short* planes;  // [frame][row][pitch]
    int height, width, pitch;
    float scale, offset, ceiling;
    Pixel low, high;
};

// CuPy always compiles with -ftz=true, which would take subnormal pixels for zero. It does not rewrite assembly.
#ifdef __CUDA_ARCH__
__device__ inline float to_float(double value) {
    float result;
    asm("cvt.rn.f32.f64 %0, %1;" : "=f"(result) : "d"(value));
    return result;
}

__device__ inline float product(float a, float b) {
    float result;
    asm("mul.rn.f32 %0, %1, %2;" : "=f"(result) : "f"(a), "f"(b));
    return result;
}

__device__ inline bool at_most(float a, float b) {
    unsigned result;
    asm("set.le.u32.f32 %0, %1, %2;" : "=r"(result) : "f"(a), "f"(b));
    return result != 0;
}
#else
inline float product(float a, float b) { return a * b; }
#endif

template <class T> __device__ inline float to_float(T value) { return static_cast<float>(value); }
template <class T> __device__ inline bool at_most(T a, T b) { return a <= b; }

// A warp takes a row, and pads it with invalid pixels.
template <class Level> __device__ inline void fill(const Levels& levels, Level level_at) {
    const int row = (blockIdx.x * COMPACT_THREADS + threadIdx.x) / WARP;
    if (row >= levels.height) return;
    const Exposure frame = levels.frames[blockIdx.y];
    unsigned short* out = levels.planes + (1ull * blockIdx.y * levels.height + row) * levels.pitch;
#pragma unroll 4
    for (int column = threadIdx.x % WARP; column < levels.pitch; column += WARP) {
        const unsigned place = row * levels.width + min(column, levels.width - 1);
        const unsigned short level = level_at(frame, place);
        const bool masked = frame.invalid && __ldg(frame.invalid + place);
        out[column] = masked || column >= levels.width ? INVALID : level;
    }
}

extern "C" __global__ void condition(const Levels levels) {
    fill(levels, [&levels](const Exposure& frame, unsigned place) {
        const Pixel pixel = __ldg(frame.pixels + place);
        const float level = rintf(product(to_float(pixel), levels.scale)) + levels.offset;
        const bool valid = at_most(levels.low, pixel) && at_most(pixel, levels.high);
        return valid ? int(fminf(fmaxf(level, 0.f), levels.ceiling)) : INVALID;
    });
}
