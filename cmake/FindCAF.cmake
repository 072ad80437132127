# Finds the C++ Actor Framework 0.17, which ships no CMake package. Defines CAF::io, with the core.

find_path(CAF_INCLUDE_DIR caf/all.hpp)
find_library(CAF_CORE_LIBRARY caf_core)
find_library(CAF_IO_LIBRARY caf_io)

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(CAF REQUIRED_VARS CAF_CORE_LIBRARY CAF_IO_LIBRARY CAF_INCLUDE_DIR)

if(CAF_FOUND AND NOT TARGET CAF::io)
  add_library(CAF::io INTERFACE IMPORTED GLOBAL)
  target_include_directories(CAF::io INTERFACE "${CAF_INCLUDE_DIR}")
  target_link_libraries(CAF::io INTERFACE "${CAF_IO_LIBRARY}" "${CAF_CORE_LIBRARY}")
endif()
