// One warp for each row. Strides are in elements.
extern "C" __global__ void softmax(const float* x, float* y, long long row_stride,
                                   long long col_stride, int cols) {
  x += blockIdx.x * row_stride;
  y += (long long)blockIdx.x * cols;

  float top = x[0];
  for (int col = threadIdx.x; col < cols; col += 32) top = fmaxf(top, x[col * col_stride]);
  for (int lanes = 16; lanes; lanes /= 2) top = fmaxf(top, __shfl_xor_sync(~0u, top, lanes));

  float sum = 0;
  for (int col = threadIdx.x; col < cols; col += 32) sum += expf(x[col * col_stride] - top);
  for (int lanes = 16; lanes; lanes /= 2) sum += __shfl_xor_sync(~0u, sum, lanes);

  for (int col = threadIdx.x; col < cols; col += 32) y[col] = expf(x[col * col_stride] - top) / sum;
}
