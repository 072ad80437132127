troupe_library(kernels PRECOMPILED torch LINKS LibTorch::cpu)
