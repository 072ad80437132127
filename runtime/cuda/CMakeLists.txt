# What a program needs beside it to open a GPU.
add_custom_target(gpu-module)

find_package(CudaLibraries QUIET)
if(NOT CudaLibraries_FOUND)
  message(STATUS "No GPU module: it needs ${CudaLibraries_MISSING}")
  return()
endif()

# All of the module but its entry. It links neither CUDA nor NCCL, so tests can supply their own.
troupe_library(cuda_core SOURCES cuda_device.cpp */*.cpp LINKS troupe_comm CudaLibraries::headers)

add_library(troupe_cuda MODULE module.cpp)
target_link_libraries(troupe_cuda PRIVATE troupe_cuda_core CudaLibraries::all)
target_link_options(troupe_cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
set_target_properties(troupe_cuda PROPERTIES CXX_VISIBILITY_PRESET hidden)
add_dependencies(gpu-module troupe_cuda)
