// Convolution and pooling: a window slides over the planes of a batch of images. They need
// no workspace, and each result is summed by one thread or one block.

struct Window {
  int64 height, width;  // of an input plane
  int64 rows, columns;  // of the window
  int64 stride, padding;
  int64 out_height, out_width;
};

HELPER bool on_plane(const Window &w, int64 y, int64 x) { return y >= 0 && y < w.height && x >= 0 && x < w.width; }

// Places are positions along an axis, of a window or in a plane, from first up to end.
struct Places {
  int64 first, end;
};

// covering returns the places at which a window of this size covers position at.
HELPER Places covering(const Window &w, int64 at, int64 size, int64 places) {
  int64 padded = at + w.padding, end = padded / w.stride + 1;
  return {padded < size ? 0 : (padded - size) / w.stride + 1, end < places ? end : places};
}

// covered returns the positions along an axis of this length that a window of this size covers at a place.
HELPER Places covered(const Window &w, int64 place, int64 size, int64 length) {
  int64 start = place * w.stride - w.padding, end = start + size;
  return {start < 0 ? 0 : start, end < length ? end : length};
}

KERNEL convolve(float *out, const float *in, const float *weights, int64 batch, int64 channels, int64 filters, Window w) {
  int64 places = w.out_height * w.out_width;
  GRID_FOR(at, batch * filters * places) {
    int64 plane = at / places, place = at % places;
    int64 top = place / w.out_width * w.stride - w.padding, left = place % w.out_width * w.stride - w.padding;
    const float *source = in + plane / filters * channels * w.height * w.width;
    const float *weight = weights + plane % filters * channels * w.rows * w.columns;
    float total = 0;
    for (int64 c = 0; c < channels; c++, source += w.height * w.width)
      for (int64 y = top; y < top + w.rows; y++)
#pragma unroll 1  // windows are short
        for (int64 x = left; x < left + w.columns; x++)
          total += *weight++ * (on_plane(w, y, x) ? source[y * w.width + x] : 0);
    out[at] = total;
  }
}

KERNEL convolve_input_grad(float *out, const float *grad, const float *weights, int64 batch, int64 channels, int64 filters,
                           Window w) {
  int64 points = w.height * w.width;
  GRID_FOR(at, batch * channels * points) {
    int64 plane = at / points, y = at % points / w.width, x = at % points % w.width;
    Places down = covering(w, y, w.rows, w.out_height), across = covering(w, x, w.columns, w.out_width);
    const float *source = grad + plane / channels * filters * w.out_height * w.out_width;
    const float *weight = weights + plane % channels * w.rows * w.columns;
    float total = 0;
    for (int64 f = 0; f < filters; f++, source += w.out_height * w.out_width, weight += channels * w.rows * w.columns)
      for (int64 i = down.first; i < down.end; i++)
#pragma unroll 1
        for (int64 j = across.first; j < across.end; j++)
          total += source[i * w.out_width + j] *
                   weight[(y + w.padding - i * w.stride) * w.columns + x + w.padding - j * w.stride];
    out[at] = total;
  }
}

// A block owns one weight, and its threads share the places.
KERNEL convolve_weight_grad(float *out, const float *grad, const float *in, int64 batch, int64 channels, int64 filters,
                            Window w) {
  int64 taps = w.rows * w.columns, places = w.out_height * w.out_width;
  BLOCKS_FOR(at, filters * channels * taps) {
    int64 f = at / taps / channels, c = at / taps % channels;
    int64 down = at % taps / w.columns - w.padding, right = at % taps % w.columns - w.padding;
    double total = 0;
    THREADS_FOR(place, places) {
      int64 y = place / w.out_width * w.stride + down, x = place % w.out_width * w.stride + right;
      bool inside = on_plane(w, y, x);
      for (int64 n = 0; n < batch; n++)
        total += grad[(n * filters + f) * places + place] *
                 (inside ? in[((n * channels + c) * w.height + y) * w.width + x] : 0);
    }
    total = block_sum(total);
    if (threadIdx.x == 0) out[at] = total;
  }
}

KERNEL max_pool(float *out, int *argmax, const float *in, int64 planes, Window w) {
  int64 places = w.out_height * w.out_width;
  GRID_FOR(at, planes * places) {
    int64 place = at % places, where = -1;
    Places down = covered(w, place / w.out_width, w.rows, w.height), across = covered(w, place % w.out_width, w.columns, w.width);
    const float *source = in + at / places * w.height * w.width;
    float best = 0;
    for (int64 y = down.first; y < down.end; y++)
#pragma unroll 1
      for (int64 x = across.first; x < across.end; x++) {
        float value = source[y * w.width + x];
        if (where < 0 || (best == best && !(value <= best))) best = value, where = y * w.width + x;  // the first NaN stays
      }
    out[at] = best;
    argmax[at] = where;
  }
}

KERNEL max_pool_grad(float *out, const float *grad, const int *argmax, int64 planes, Window w) {
  int64 points = w.height * w.width;
  GRID_FOR(at, planes * points) {
    int64 point = at % points, first = at / points * w.out_height * w.out_width;
    Places down = covering(w, point / w.width, w.rows, w.out_height), across = covering(w, point % w.width, w.columns, w.out_width);
    float total = 0;
    for (int64 i = down.first; i < down.end; i++)
#pragma unroll 1
      for (int64 j = across.first; j < across.end; j++)
        if (argmax[first + i * w.out_width + j] == point) total += grad[first + i * w.out_width + j];
    out[at] = total;
  }
}
