# Finds LibTorch without its TorchConfig.cmake, which insists on a CUDA toolkit.
#
#   LibTorch_ROOT   in: an unpacked LibTorch, or a wheel's site-packages/torch.
#                   Default: the wheel in the checkout's .venv.
#   LibTorch_DIR    out: the folder that was found
#   LibTorch_VERSION  out: as in 2.11.0
#   LibTorch::cpu   out: torch_cpu and c10. libtorch.so is left out: it would load all of CUDA.

file(GLOB wheel "${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages/torch")
if(SKBUILD)
  list(TRANSFORM CMAKE_PREFIX_PATH APPEND /torch OUTPUT_VARIABLE of_pip)
endif()
unset(libtorch_found)
find_path(libtorch_found lib/libtorch_cpu.so HINTS ${LibTorch_ROOT} ${wheel} ${of_pip} NO_CACHE)
if(libtorch_found)
  # Without links, so that checkouts sharing one environment compile with the same flags.
  file(REAL_PATH "${libtorch_found}" LibTorch_DIR)
  # Later releases have moved the numbers from the first header to the second.
  file(GLOB headers "${LibTorch_DIR}/include/torch/csrc/api/include/torch/version.h"
                    "${LibTorch_DIR}/include/torch/headeronly/version.h")
  set(LibTorch_VERSION "")
  foreach(header IN LISTS headers)
    file(STRINGS "${header}" lines REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
    string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
    list(APPEND LibTorch_VERSION ${numbers})
  endforeach()
  list(JOIN LibTorch_VERSION . LibTorch_VERSION)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch REQUIRED_VARS LibTorch_DIR
  REASON_FAILURE_MESSAGE "Run ./dev build, or set LibTorch_ROOT to a folder with lib/libtorch_cpu.so")

if(LibTorch_FOUND AND NOT TARGET LibTorch::cpu)
  add_library(LibTorch::cpu INTERFACE IMPORTED GLOBAL)
  target_include_directories(LibTorch::cpu INTERFACE
    "${LibTorch_DIR}/include" "${LibTorch_DIR}/include/torch/csrc/api/include")
  target_link_libraries(LibTorch::cpu INTERFACE
    "${LibTorch_DIR}/lib/libtorch_cpu.so" "${LibTorch_DIR}/lib/libc10.so")
  # torch_cpu finds its own dependencies at run time; the linker need not read them.
  target_link_options(LibTorch::cpu INTERFACE LINKER:--allow-shlib-undefined)
endif()
