// Dropout. Element i draws the number that SplitMix64 gives at step i + 1 from the seed, so
// the mask depends on nothing else and need not be stored.

KERNEL dropout(float *out, const float *in, int64 count, unsigned long long seed, int threshold, float scale) {
  GRID_FOR(i, count) {
    unsigned long long z = seed + (i + 1) * 0x9e3779b97f4a7c15ull;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ z >> 27) * 0x94d049bb133111ebull;
    out[i] = in[i] * ((int)(z >> 40) < threshold ? 0 : scale);
  }
}
