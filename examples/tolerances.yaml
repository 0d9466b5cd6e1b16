version: 1
ops:
  fp8_matmul:
    matmul: {accumulate_bits: 14}
    why: Hopper's FP8 units keep about 14 bits of the running sum.
  string_steps:
    rule: sampled
    why: Each step feeds the next, so intervals grow far past the true error.
  string_sound:
    rule: signal
    why: Over 44,100 steps, rounding moves the phase of each partial, but not its level.
