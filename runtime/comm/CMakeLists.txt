troupe_library(comm LINKS troupe_messages)

troupe_library(comm_cpu SOURCES backends/*.cpp cpu/*.cpp shm/*.cpp tcp/*.cpp
  LINKS troupe_comm troupe_net)
set_source_files_properties(cpu/reduce.cpp PROPERTIES COMPILE_OPTIONS "-fopenmp-simd;-fno-trapping-math")

troupe_library(comm_tensors SOURCES tensors/*.cpp LINKS troupe_comm LibTorch::cpu PRECOMPILED torch)
