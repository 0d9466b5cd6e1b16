"""With no GPU, the CPU stands in for the CUDA device that a kernel's wrapper asks for.

Only wrappers are told that there is a device. torch, Triton and the oracle see the CPU.
"""
