# How every target of the project is declared. A target is a folder: it takes that folder's .cpp
# files unless SOURCES names others. Those of one folder compile as one unit, so even the names in
# their anonymous namespaces must differ.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/lib")

find_program(CCACHE ccache)
if(CCACHE AND PROJECT_IS_TOP_LEVEL AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # These settings let two checkouts share results, precompiled headers included.
  set(CMAKE_CXX_COMPILER_LAUNCHER
      "${CMAKE_COMMAND}" -E env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" CCACHE_DEPEND=1
      CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime "${CCACHE}")
endif()

add_library(troupe_settings INTERFACE)
target_include_directories(troupe_settings INTERFACE
  "${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")
target_compile_options(troupe_settings INTERFACE
  -Wall -Wextra -Wpedantic -Wnon-virtual-dtor
  -Wno-missing-field-initializers # designated initializers leave defaults out on purpose
  $<$<CXX_COMPILER_ID:GNU>:-Wno-restrict> # g++ 12 misreports std::string's operator+ (bug 105329)
  $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage> # it takes the sources in a unit for headers
  $<$<BOOL:${TROUPE_WARNINGS_AS_ERRORS}>:-Werror>)

function(_troupe_fill target)
  cmake_parse_arguments(ARG "" "PRECOMPILED" "SOURCES;LINKS" ${ARGN})
  if(NOT ARG_SOURCES)
    set(ARG_SOURCES *.cpp)
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_SOURCES})
  target_sources(${target} PRIVATE ${sources})
  target_link_libraries(${target} PUBLIC troupe_settings Threads::Threads ${ARG_LINKS})
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${folder}")
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ${TROUPE_UNITY} UNITY_BUILD_MODE GROUP)
  if(ARG_PRECOMPILED)
    target_precompile_headers(${target} REUSE_FROM troupe_precompiled_${ARG_PRECOMPILED})
  endif()
endfunction()

# troupe_library(NAME [SOURCES globs...] [LINKS targets...] [PRECOMPILED torch|caf])
function(troupe_library name)
  add_library(troupe_${name} STATIC)
  _troupe_fill(troupe_${name} ${ARGN})
endfunction()

# troupe_program(NAME ...): the same arguments; the program lands in bin/.
function(troupe_program name)
  add_executable(${name})
  # One kind of position-independent code everywhere, so that precompiled headers fit programs too.
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  target_compile_options(${name} PRIVATE -fPIC)
  _troupe_fill(${name} ${ARGN})
endfunction()

# troupe_test(NAME [LABELS gpu] ...): a doctest program, test-NAME, run by CTest.
function(troupe_test name)
  cmake_parse_arguments(ARG "" "LABELS" "" ${ARGN})
  troupe_program(test-${name} ${ARG_UNPARSED_ARGUMENTS})
  target_link_libraries(test-${name} PRIVATE troupe_test_support)
  set_target_properties(test-${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")
  add_test(NAME ${name} COMMAND test-${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 900 LABELS "${ARG_LABELS}")
endfunction()
