"""Other people's Triton kernels, called as they are. None of their code is in this folder."""
