troupe_library(models SOURCES *.cpp gpt2/*.cpp PRECOMPILED torch
  LINKS troupe_data troupe_kernels troupe_comm_tensors)
