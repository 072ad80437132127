# Finds what the GPU module needs, none of it nvcc: CUDA 13's runtime, NCCL and LibTorch's CUDA
# half. NVIDIA's wheels beside PyTorch's come first, because LibTorch will load those; then a
# toolkit. Call find_package(LibTorch) before.
#
#   CudaLibraries_ROOT       in: a toolkit to try before $CUDA_HOME and /usr/local/cuda
#   CudaLibraries_MISSING    out: what was not found, in words
#   CudaLibraries::headers   out: CUDA's and NCCL's headers alone
#   CudaLibraries::all       out: those, and the libraries

set(wheels "${LibTorch_DIR}/../nvidia")
cmake_path(NORMAL_PATH wheels)
set(places "${wheels}/cu13" "${wheels}/nccl" "${LibTorch_DIR}"
    ${CudaLibraries_ROOT} $ENV{CUDA_HOME} /usr/local/cuda)
set(search HINTS ${places} NO_CACHE NO_PACKAGE_ROOT_PATH)

function(_read_version result header macro)
  file(STRINGS "${header}" line REGEX "^#define ${macro} +[0-9]+")
  string(REGEX MATCH "[0-9]+" number "${line}")
  set(${result} "${number}" PARENT_SCOPE)
endfunction()

# PyTorch's own dependencies leave out the crt and cccl wheels, without which the rest is no use.
function(_cuda_headers_are_whole result folder)
  _read_version(version "${folder}/cuda_runtime_api.h" CUDART_VERSION)
  if(NOT (version MATCHES "^13...$" AND EXISTS "${folder}/crt/host_config.h"
          AND EXISTS "${folder}/nv/target"))
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

# 2.28 brought gather, scatter and all-to-all.
function(_nccl_is_recent result folder)
  _read_version(version "${folder}/nccl.h" NCCL_VERSION_CODE)
  if(NOT version GREATER_EQUAL 22800)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

find_path(cuda_headers cuda_runtime_api.h ${search} PATH_SUFFIXES include
  VALIDATOR _cuda_headers_are_whole)
find_path(nccl_headers nccl.h ${search} PATH_SUFFIXES include VALIDATOR _nccl_is_recent)
# By file name: the wheels have no unversioned links.
find_library(cuda_runtime libcudart.so.13 ${search} PATH_SUFFIXES lib lib64)
find_library(nccl_library libnccl.so.2 ${search} PATH_SUFFIXES lib lib64)

set(torch_cuda "${LibTorch_DIR}/lib/libtorch_cuda.so")
set(c10_cuda "${LibTorch_DIR}/lib/libc10_cuda.so")
set(torch_runtime "")
if(EXISTS "${torch_cuda}" AND EXISTS "${c10_cuda}")
  file(STRINGS "${c10_cuda}" torch_runtime REGEX "^libcudart.*\\.so\\.13$" LIMIT_COUNT 1)
endif()

set(CudaLibraries_FOUND FALSE)
if(NOT torch_runtime)
  set(CudaLibraries_MISSING "a LibTorch built for CUDA 13")
elseif(NOT cuda_headers OR NOT cuda_runtime)
  set(CudaLibraries_MISSING "CUDA 13's runtime and headers (a toolkit, or cuda-toolkit[crt,cccl])")
elseif(NOT nccl_headers OR NOT nccl_library)
  set(CudaLibraries_MISSING "NCCL 2.28 or later")
else()
  set(CudaLibraries_FOUND TRUE)
endif()

if(CudaLibraries_FOUND AND NOT TARGET CudaLibraries::all)
  add_library(CudaLibraries::headers INTERFACE IMPORTED GLOBAL)
  target_include_directories(CudaLibraries::headers INTERFACE "${nccl_headers}" "${cuda_headers}")

  add_library(CudaLibraries::all INTERFACE IMPORTED GLOBAL)
  # Nothing names a symbol of torch_cuda: it registers its kernels when it is loaded.
  target_link_libraries(CudaLibraries::all INTERFACE CudaLibraries::headers LibTorch::cpu
    -Wl,--no-as-needed "${torch_cuda}" "${c10_cuda}" "${cuda_runtime}" "${nccl_library}")
endif()
