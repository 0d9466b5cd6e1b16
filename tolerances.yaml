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
accuracy:
  swiglu_qdq:
    triton:
      cpu:
        bfloat16:
          out: {normal: [3.4, 25.0], fourfold: [3.6, 25.0], positive: [4.6, 25.0], long: [3.9, 25.0]}
        float16:
          out: {normal: [3.7, 25.0], fourfold: [3.8, 25.0], positive: [4.9, 25.0], long: [4.1, 25.0]}
        float32:
          out: {normal: [3.5, 25.0], fourfold: [3.8, 25.0], positive: [4.7, 25.0], long: [4.0, 25.0]}
  token_logprob:
    triton:
      cpu:
        bfloat16:
          logprob: {normal: [1.5, 7.1], fourfold: [1.4, 49000.0], positive: [1.5, 2.1], long: [1.4, 1.6]}
          entropy: {normal: [1.6, 3.7], fourfold: [2.4, 86000.0], positive: [1.5, 2.1], long: [1.5, 2.7]}
          'grad:logits': {normal: [0.5, 0.76], fourfold: [0.5, 0.76], positive: [0.5, 0.76], long: [0.5, 0.75]}
        float16:
          logprob: {normal: [1.5, 6.7], fourfold: [1.4, 19000.0], positive: [1.6, 2.7], long: [1.4, 1.6]}
          entropy: {normal: [1.6, 4.4], fourfold: [2.3, 120000.0], positive: [1.5, 2.1], long: [1.5, 2.6]}
          'grad:logits': {normal: [0.5, 0.76], fourfold: [0.5, 0.76], positive: [0.5, 0.76], long: [0.5, 0.75]}
        float32:
          logprob: {normal: [1.5, 11.0], fourfold: [1.6, 21000.0], positive: [1.5, 2.4], long: [1.5, 2.3]}
          entropy: {normal: [1.6, 5.0], fourfold: [2.2, 120000.0], positive: [1.5, 2.1], long: [1.5, 1.9]}
          'grad:logits': {normal: [1.5, 97.0], fourfold: [1.5, 280.0], positive: [1.4, 37.0], long: [1.1, 4.7]}
  group_advantage:
    triton:
      cpu:
        float32:
          out: {normal: [3.1, 120.0], fourfold: [2.7, 120.0], positive: [2.1, 150.0], long: [2.2, 55.0]}
  grpo_loss:
    triton:
      cpu:
        bfloat16:
          loss: {normal: [3100.0, 3100.0], fourfold: [490.0, 490.0], positive: [390.0, 390.0], long: [210.0, 210.0]}
          logprob: {normal: [1.5, 6.2], fourfold: [1.3, 14000.0], positive: [1.4, 1.9], long: [1.4, 1.6]}
          entropy: {normal: [1.5, 2.8], fourfold: [2.6, 2100.0], positive: [1.5, 2.2], long: [1.5, 2.7]}
          'grad:logits': {normal: [0.5, 0.76], fourfold: [0.5, 0.76], positive: [0.5, 0.76], long: [0.5, 0.75]}
        float16:
          loss: {normal: [170.0, 170.0], fourfold: [78.0, 78.0], positive: [370.0, 370.0], long: [200.0, 200.0]}
          logprob: {normal: [1.5, 6.1], fourfold: [1.3, 11000.0], positive: [1.4, 1.9], long: [1.4, 1.6]}
          entropy: {normal: [1.5, 2.9], fourfold: [2.4, 2400.0], positive: [1.5, 2.2], long: [1.5, 2.6]}
          'grad:logits': {normal: [0.5, 0.76], fourfold: [0.5, 0.76], positive: [0.5, 0.76], long: [0.5, 0.75]}
        float32:
          loss: {normal: [46000.0, 46000.0], fourfold: [150.0, 150.0], positive: [4200.0, 4200.0], long: [73.0, 73.0]}
          logprob: {normal: [1.5, 6.2], fourfold: [1.4, 8200.0], positive: [1.5, 2.1], long: [1.5, 2.6]}
          entropy: {normal: [1.5, 2.7], fourfold: [2.5, 2200.0], positive: [1.5, 2.2], long: [1.5, 1.9]}
          'grad:logits': {normal: [1.8, 93.0], fourfold: [6.1, 13000.0], positive: [1.7, 660.0], long: [1.1, 5.2]}
    triton_overwriting:
      cpu:
        bfloat16:
          loss: {normal: [3100.0, 3100.0], fourfold: [490.0, 490.0], positive: [390.0, 390.0], long: [210.0, 210.0]}
          logprob: {normal: [1.5, 6.2], fourfold: [1.3, 14000.0], positive: [1.4, 1.9], long: [1.4, 1.6]}
          entropy: {normal: [1.5, 2.8], fourfold: [2.6, 2100.0], positive: [1.5, 2.2], long: [1.5, 2.7]}
          'grad:logits': {normal: [0.5, 0.76], fourfold: [0.5, 0.76], positive: [0.5, 0.76], long: [0.5, 0.75]}
        float16:
          loss: {normal: [170.0, 170.0], fourfold: [78.0, 78.0], positive: [370.0, 370.0], long: [200.0, 200.0]}
          logprob: {normal: [1.5, 6.1], fourfold: [1.3, 11000.0], positive: [1.4, 1.9], long: [1.4, 1.6]}
          entropy: {normal: [1.5, 2.9], fourfold: [2.4, 2400.0], positive: [1.5, 2.2], long: [1.5, 2.6]}
          'grad:logits': {normal: [0.5, 0.76], fourfold: [0.5, 0.76], positive: [0.5, 0.76], long: [0.5, 0.75]}
        float32:
          loss: {normal: [46000.0, 46000.0], fourfold: [150.0, 150.0], positive: [4200.0, 4200.0], long: [73.0, 73.0]}
          logprob: {normal: [1.5, 6.2], fourfold: [1.4, 8200.0], positive: [1.5, 2.1], long: [1.5, 2.6]}
          entropy: {normal: [1.5, 2.7], fourfold: [2.5, 2200.0], positive: [1.5, 2.2], long: [1.5, 1.9]}
          'grad:logits': {normal: [1.8, 93.0], fourfold: [6.1, 13000.0], positive: [1.7, 660.0], long: [1.1, 5.2]}
  grpo_loss_and_grad:
    triton:
      cpu:
        bfloat16:
          entropy: {normal: [1.7, 7.1], fourfold: [2.6, 600000.0], positive: [1.5, 2.2], long: [1.5, 2.7]}
          logprob: {normal: [1.5, 22.0], fourfold: [1.4, 5400000.0], positive: [1.5, 2.2], long: [1.4, 1.6]}
          loss: {normal: [3100.0, 3100.0], fourfold: [490.0, 490.0], positive: [390.0, 390.0], long: [210.0, 210.0]}
          grad: {normal: [0.5, 0.76], fourfold: [0.5, 0.76], positive: [0.5, 0.76], long: [0.5, 0.74]}
        float16:
          entropy: {normal: [1.6, 6.1], fourfold: [2.4, 240000.0], positive: [1.5, 2.2], long: [1.5, 2.6]}
          logprob: {normal: [1.5, 20.0], fourfold: [1.5, 990000.0], positive: [1.5, 2.1], long: [1.4, 1.6]}
          loss: {normal: [170.0, 170.0], fourfold: [78.0, 78.0], positive: [370.0, 370.0], long: [200.0, 200.0]}
          grad: {normal: [0.5, 0.76], fourfold: [0.5, 0.77], positive: [0.5, 0.76], long: [0.5, 0.75]}
        float32:
          entropy: {normal: [1.7, 6.1], fourfold: [2.5, 570000.0], positive: [1.5, 2.2], long: [1.5, 1.9]}
          logprob: {normal: [1.5, 19.0], fourfold: [1.4, 1600000.0], positive: [1.5, 2.2], long: [1.5, 2.6]}
          loss: {normal: [46000.0, 46000.0], fourfold: [150.0, 150.0], positive: [4200.0, 4200.0], long: [73.0, 73.0]}
          grad: {normal: [1.8, 480.0], fourfold: [7.6, 9300.0], positive: [1.6, 970.0], long: [1.1, 25.0]}
    triton_overwriting:
      cpu:
        bfloat16:
          entropy: {normal: [1.7, 7.1], fourfold: [2.6, 600000.0], positive: [1.5, 2.2], long: [1.5, 2.7]}
          logprob: {normal: [1.5, 22.0], fourfold: [1.4, 5400000.0], positive: [1.5, 2.2], long: [1.4, 1.6]}
          loss: {normal: [3100.0, 3100.0], fourfold: [490.0, 490.0], positive: [390.0, 390.0], long: [210.0, 210.0]}
          grad: {normal: [0.5, 0.76], fourfold: [0.5, 0.76], positive: [0.5, 0.76], long: [0.5, 0.74]}
        float16:
          entropy: {normal: [1.6, 6.1], fourfold: [2.4, 240000.0], positive: [1.5, 2.2], long: [1.5, 2.6]}
          logprob: {normal: [1.5, 20.0], fourfold: [1.5, 990000.0], positive: [1.5, 2.1], long: [1.4, 1.6]}
          loss: {normal: [170.0, 170.0], fourfold: [78.0, 78.0], positive: [370.0, 370.0], long: [200.0, 200.0]}
          grad: {normal: [0.5, 0.76], fourfold: [0.5, 0.77], positive: [0.5, 0.76], long: [0.5, 0.75]}
        float32:
          entropy: {normal: [1.7, 6.1], fourfold: [2.5, 570000.0], positive: [1.5, 2.2], long: [1.5, 1.9]}
          logprob: {normal: [1.5, 19.0], fourfold: [1.4, 1600000.0], positive: [1.5, 2.2], long: [1.5, 2.6]}
          loss: {normal: [46000.0, 46000.0], fourfold: [150.0, 150.0], positive: [4200.0, 4200.0], long: [73.0, 73.0]}
          grad: {normal: [1.8, 480.0], fourfold: [7.6, 9300.0], positive: [1.6, 970.0], long: [1.1, 25.0]}
  adamw:
    torch_fused:
      cpu:
        float32:
          weight: {normal: [1.4, 5.7], fourfold: [1.4, 3.1], positive: [1.4, 2.0], long: [1.3, 1.9]}
          mean: {normal: [1.4, 4.2], fourfold: [1.4, 4.2], positive: [1.5, 2.2], long: [1.4, 1.9]}
          square: {normal: [1.4, 2.0], fourfold: [1.4, 2.0], positive: [1.4, 2.0], long: [1.4, 2.0]}
  shell_steps:
    wgsl_dispatch:
      cpu:
        float32:
          displacement: {normal: [1700.0, 340000.0]}
          spectrum: {normal: [8000.0, 4000000000000.0]}
          stick: {normal: [220.0, 210000000.0]}
          hand: {normal: [37.0, 3000.0]}
          hand_velocity: {normal: [86.0, 86.0]}
          target_speed: {normal: [1.0, 1.0]}
          peak_compression: {normal: [320000.0, 320000.0]}
          peak_displacement: {normal: [360.0, 360.0]}
          contact_velocity: {normal: [160000.0, 470000.0]}
          acceleration: {normal: [980000.0, 1700000.0]}
          force: {normal: [710000.0, 14000000.0]}
    wgsl_one_workgroup:
      cpu:
        float32:
          displacement: {normal: [1700.0, 340000.0]}
          spectrum: {normal: [8000.0, 4000000000000.0]}
          stick: {normal: [220.0, 210000000.0]}
          hand: {normal: [37.0, 3000.0]}
          hand_velocity: {normal: [86.0, 86.0]}
          target_speed: {normal: [1.0, 1.0]}
          peak_compression: {normal: [320000.0, 320000.0]}
          peak_displacement: {normal: [360.0, 360.0]}
          contact_velocity: {normal: [160000.0, 470000.0]}
          acceleration: {normal: [980000.0, 1700000.0]}
          force: {normal: [710000.0, 14000000.0]}
  sparse_conv_grad:
    triton:
      cpu:
        float32:
          features_grad: {normal: [6.7, 2400.0], fourfold: [6.7, 2400.0], positive: [9.0, 17.0]}
          weight_grad: {normal: [2.1, 390.0], fourfold: [2.1, 390.0], positive: [1.6, 2.7]}
        float16:
          features_grad: {normal: [0.55, 1.0], fourfold: [0.55, 1.0], positive: [0.66, 1.1]}
          weight_grad: {normal: [0.5, 0.78], fourfold: [0.5, 0.78], positive: [0.5, 0.78]}
        bfloat16:
          features_grad: {normal: [0.51, 1.0], fourfold: [0.51, 1.0], positive: [0.69, 1.0]}
          weight_grad: {normal: [0.5, 0.78], fourfold: [0.5, 0.78], positive: [0.5, 0.78]}
    pallas_tpu:
      cpu:
        float32:
          features_grad: {normal: [11.0, 1500.0], fourfold: [11.0, 1500.0], positive: [6.4, 14.0]}
          weight_grad: {normal: [1.3, 34.0], fourfold: [1.3, 34.0], positive: [1.3, 1.9]}
        float16:
          features_grad: {normal: [0.55, 1.0], fourfold: [0.55, 1.0], positive: [0.66, 1.0]}
          weight_grad: {normal: [0.5, 0.77], fourfold: [0.5, 0.77], positive: [0.5, 0.77]}
        bfloat16:
          features_grad: {normal: [0.51, 1.0], fourfold: [0.51, 1.0], positive: [0.69, 1.0]}
          weight_grad: {normal: [0.5, 0.78], fourfold: [0.5, 0.78], positive: [0.5, 0.77]}
  sparse_conv:
    triton:
      cpu:
        float32:
          out: {normal: [3.9, 4300.0], fourfold: [3.9, 4300.0], positive: [4.8, 49.0]}
        float16:
          out: {normal: [0.6, 1.0], fourfold: [0.6, 1.0], positive: [0.66, 1.0]}
        bfloat16:
          out: {normal: [0.57, 1.0], fourfold: [0.57, 1.0], positive: [0.57, 1.0]}
