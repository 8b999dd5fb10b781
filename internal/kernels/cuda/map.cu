// Elementwise operations on strided views.

enum { MAX_DIMS = 6 };

enum MapOp {
  FILL,
  COPY, SCALE, SHIFT, EXP, LOG, SQRT, TANH, SIGMOID, RELU, GELU,
  ADD, SUB, MUL, DIV, ADD_SCALED, SQRT_GRAD, TANH_GRAD, SIGMOID_GRAD, RELU_GRAD, GELU_GRAD,
};

struct Walk {
  int64 rank;
  int64 dims[MAX_DIMS];        // innermost first
  int64 strides[3][MAX_DIMS];  // of out, a and b
};

// GELU's tanh form is x * sigmoid(GELU_LINEAR*x + GELU_CUBIC*x^3).
#define GELU_LINEAR 1.5957691216f
#define GELU_CUBIC (GELU_LINEAR * 0.044715f)

HELPER float sigmoid(float x) { return 1 / (1 + expf(-x)); }

HELPER float gelu_gate(float x) { return sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x * x)); }

HELPER float gelu_slope(float x) {
  float gate = gelu_gate(x), bell = gate * (1 - gate) * x;
  return gate + bell * GELU_LINEAR + bell * x * x * (3 * GELU_CUBIC);  // bell is 0 before x * x overflows
}

HELPER float apply(int op, float a, float b, float scalar) {
  switch (op) {
    case FILL: return scalar;
    case COPY: return a;
    case SCALE: return a * scalar;
    case SHIFT: return a + scalar;
    case EXP: return expf(a);
    case LOG: return logf(a);
    case SQRT: return sqrtf(a);
    case TANH: return tanhf(a);
    case SIGMOID: return sigmoid(a);
    case RELU: return a <= 0 ? 0 : a;
    case GELU: return a * gelu_gate(a);
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case DIV: return a / b;
    case ADD_SCALED: return a + scalar * b;
    case SQRT_GRAD: return a / (2 * b);
    case TANH_GRAD: return a * (1 - b * b);
    case SIGMOID_GRAD: return a * b * (1 - b);
    case RELU_GRAD: return b <= 0 ? 0 : a;
    case GELU_GRAD: return a * gelu_slope(b);
  }
  return not_a_number();
}

KERNEL map(float *out, const float *a, const float *b, Walk walk, int64 count, int op, float scalar) {
  GRID_FOR(i, count) {
    int64 at[3] = {0, 0, 0}, rest = i;
#pragma unroll  // constant indices keep walk out of local memory
    for (int d = 0; d < MAX_DIMS; d++) {
      if (d >= walk.rank) break;
      int64 outer = d + 1 < walk.rank ? rest / walk.dims[d] : 0;
      int64 index = rest - outer * walk.dims[d];
      for (int operand = 0; operand < 3; operand++) at[operand] += index * walk.strides[operand][d];
      rest = outer;
    }
    out[at[0]] = apply(op, op >= COPY ? a[at[1]] : 0, op >= ADD ? b[at[2]] : 0, scalar);
  }
}
