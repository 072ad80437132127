troupe_library(kernels PRECOMPILED torch LINKS LibTorch::cpu)
# Loops marked `omp simd` are vectorised, branches too, and round alike in their scalar remainders.
target_compile_options(troupe_kernels PRIVATE -fopenmp-simd -fno-trapping-math -ffp-contract=off)
