troupe_test(kernels PRECOMPILED torch LINKS troupe_kernels)
