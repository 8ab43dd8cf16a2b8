// Raw JUNGFRAU pixels to levels. A pixel reads the pedestal and the factor of its own gain stage alone.

__device__ inline unsigned short converted(const Exposure& frame, unsigned size, unsigned place) {
    const unsigned raw = __ldg(frame.pixels + place);
    const unsigned code = raw >> ADU_BITS, stage = code == STAGE_CODES_0 ? 0 : code == STAGE_CODES_1 ? 1 : 2;
    const unsigned short* planes = frame.conversion + 1ull * stage * size + place;  // pedestals, and then factors
    const int pedestal = __ldg(planes), factor = __ldg(planes + 3ull * size);
    const int value = raw % (1 << ADU_BITS) << PEDESTAL_FRACTION_BITS;
    const int bits = stage == 0 ? FACTOR_FRACTION_BITS_0 : stage == 1 ? FACTOR_FRACTION_BITS_1 : FACTOR_FRACTION_BITS_2;
    const int shift = bits + PEDESTAL_FRACTION_BITS;
    const long long product = 1ll * (stage ? pedestal - value : value - pedestal) * factor;
    const int level = min(max(int((product + (1 << (shift - 1))) >> shift) + ZERO_LEVEL, 0), INVALID - 1);
    const bool error = (stage == 2 && code != STAGE_CODES_2) || raw == ERROR_CODES_0 || raw == ERROR_CODES_1;
    return error || !factor ? INVALID : raw == SATURATED_CODE ? INVALID - 1 : level;
}

extern "C" __global__ void convert(const Levels levels) {
    const unsigned size = levels.height * levels.width;
    fill(levels, [size](const Exposure& frame, unsigned place) { return converted(frame, size, place); });
}
