cmake_minimum_required(VERSION 3.25)
project(troupe VERSION 0.1.0 LANGUAGES CXX)

list(PREPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
option(TROUPE_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_INSTALL "Have cmake --install install Troupe" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_UNITY "Compile each folder as one unit, which halves a first build" ON)
# Only with the compiler that CI has: another one's new warning should not stop a user's build.
string(REGEX MATCH "^GNU 12" is_ci_compiler "${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
if(is_ci_compiler OR DEFINED ENV{CI})
  set(strict ${PROJECT_IS_TOP_LEVEL})
endif()
option(TROUPE_WARNINGS_AS_ERRORS "Fail the build on a compiler warning" ${strict})

include(Targets)

find_package(Threads REQUIRED)
find_package(LibTorch REQUIRED)
find_package(CAF REQUIRED)
find_package(Boost 1.74 REQUIRED COMPONENTS program_options context)
find_package(tomlplusplus REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL 3 REQUIRED)
find_package(ZLIB REQUIRED)

include(PrecompiledHeaders)
include(Library)

add_subdirectory(messages)
add_subdirectory(runtime)
add_subdirectory(actors)
add_subdirectory(apps)
include(Install)

if(TROUPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
