// A block copies one key point's patch.

struct Gathering {
    const Pixel* values;
    unsigned long long first, count;  // of the frame's patches, among those of the launch
};

extern "C" __global__ void gather(const Gathering* frames, int height, int width, int pitch, const unsigned* records,
                                  unsigned capacity, Pixel* patches) {
    const Gathering frame = frames[blockIdx.y];
    if (blockIdx.x >= frame.count || threadIdx.x >= PATCH_ROWS * PATCH_COLUMNS) return;
    const unsigned record = records[1ull * blockIdx.y * capacity + blockIdx.x];
    const int row = int(record & 0xFFFF) + int(threadIdx.x / PATCH_COLUMNS) - PATCH_RADIUS;
    const int column = int(record >> 16) + int(threadIdx.x % PATCH_COLUMNS) - PATCH_RADIUS;
    const bool inside = unsigned(row) < unsigned(height) && unsigned(column) < unsigned(width);
    // As bits, which keeps every NaN and subnormal number as it is.
    reinterpret_cast<Bits*>(patches)[(frame.first + blockIdx.x) * (PATCH_ROWS * PATCH_COLUMNS) + threadIdx.x] =
        inside ? __ldg(reinterpret_cast<const Bits*>(frame.values) + row * pitch + column) : Bits(~0ull);
}
