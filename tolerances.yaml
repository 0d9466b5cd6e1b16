# How the built-in ops are judged. docs/tolerances.md describes the format.
version: 1
defaults: {}
ops:
  # swiglu_qdq has no entry: exp and division vary by platform, so it gets the default envelope.
  # The others have one right answer, to the bit.
  quantize_e4m3: {rule: exact}
  dequantize_e4m3: {rule: exact}
  pad_token_groups: {rule: exact}
  unpad_token_groups: {rule: exact}
  pad_quantize_e4m3: {rule: exact}
  shell_steps:
    rule: sampled
    why: One step is six dense products in a row, through which intervals grow far too wide.
  shell_sound:
    rule: signal
    why: The contact is a small difference of large heights, so rounding moves a long run's phase.
  # The sparse convolution's sums get the default envelope. Its rulebooks are integers.
  sparse_conv_rulebook: {rule: exact}
  sparse_conv_submanifold_rulebook: {rule: exact}
  # Another formula may leave a residue of equal rewards, which the division then magnifies.
  group_advantage: {as_written: true}
