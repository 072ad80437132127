troupe_library(comm LINKS troupe_messages)

# gloo/wire.cpp is the only source here that sees LibTorch, and users of the library do not.
troupe_library(comm_cpu SOURCES backends/*.cpp cpu/*.cpp shm/*.cpp gloo/*.cpp LINKS troupe_comm)
target_link_libraries(troupe_comm_cpu PRIVATE LibTorch::cpu)
set_source_files_properties(gloo/wire.cpp PROPERTIES
  COMPILE_DEFINITIONS "USE_DISTRIBUTED;USE_C10D_GLOO")
set_source_files_properties(cpu/reduce.cpp PROPERTIES COMPILE_OPTIONS "-fopenmp-simd;-fno-trapping-math")

troupe_library(comm_tensors SOURCES tensors/*.cpp LINKS troupe_comm LibTorch::cpu PRECOMPILED torch)
