version: 1
ops:
  matmul:
    subjects:
      triton_split_k:
        dtypes:
          float32: {matmul: {operands: tf32}, why: tl.dot uses TF32 unless it is told not to.}
  conv2d:
    subjects:
      torch:
        why: >-
          On the CPU, torch adds each window's share to the gradient of x in the inputs' own type,
          and in float16 each image's share to the gradient of w.
        outputs:
          "grad:x":
            dtypes:
              bfloat16: {accumulate: bfloat16}
              float16: {accumulate: float16}
          "grad:w":
            dtypes:
              float16: {accumulate: float16}
      cudnn:
        dtypes:
          float32: {matmul: {operands: tf32}, why: torch lets cuDNN use TF32 by default.}
  layer_norm:
    subjects:
      torch_cpu:
        why: On the CPU, torch adds each row to the gradients of w and b in the inputs' own type.
        dtypes:
          bfloat16: {accumulate: bfloat16}
          float16: {accumulate: float16}
  log_softmax:
    subjects:
      torch_cpu:
        why: On the CPU, torch keeps each row's sum, and its logarithm, in the inputs' own type.
        dtypes:
          bfloat16: {compute: bfloat16}
          float16: {compute: float16}
  group_norm:
    subjects:
      torch_cuda:
        why: On a GPU, torch rounds each group's mean and scale to the inputs' type before it uses them.
        dtypes:
          bfloat16: {compute: bfloat16}
          float16: {compute: float16}
  cumsum:
    subjects:
      torch_cuda:
        why: On a GPU, torch keeps the running sum in the input's own type.
        dtypes:
          bfloat16: {accumulate: bfloat16}
          float16: {accumulate: float16}
