troupe_library(device SOURCES *.cpp cpu/*.cpp LINKS troupe_comm_cpu troupe_messages ${CMAKE_DL_LIBS})

find_package(CudaLibraries QUIET)
if(NOT CudaLibraries_FOUND)
  message(STATUS "No GPU module: it needs ${CudaLibraries_MISSING}")
  return()
endif()

# All of the module but its entry. It links neither CUDA nor NCCL, so tests can supply their own.
troupe_library(cuda_core SOURCES cuda/cuda_device.cpp cuda/runtime.cpp ../comm/nccl/*.cpp
  LINKS troupe_comm CudaLibraries::headers)

add_library(troupe_cuda MODULE cuda/module.cpp)
target_link_libraries(troupe_cuda PRIVATE troupe_cuda_core CudaLibraries::all)
target_link_options(troupe_cuda PRIVATE LINKER:--no-undefined LINKER:--exclude-libs,ALL)
set_target_properties(troupe_cuda PROPERTIES CXX_VISIBILITY_PRESET hidden)

# Whoever builds a program that can open a GPU gets the module too.
add_dependencies(troupe_device troupe_cuda)
