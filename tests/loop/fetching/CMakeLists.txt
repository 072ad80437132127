# A user's project, which fetches Troupe from TROUPE_URL and builds the three examples with it.
cmake_minimum_required(VERSION 3.25)
project(fetching LANGUAGES CXX)

include(FetchContent)
# The folders lie as in a checkout, which lets as_a_user.sh take the objects from ccache.
FetchContent_Declare(troupe GIT_REPOSITORY "${TROUPE_URL}" GIT_TAG main
  SOURCE_DIR "${PROJECT_BINARY_DIR}/troupe" BINARY_DIR "${PROJECT_BINARY_DIR}/troupe/build"
  PATCH_COMMAND "${CMAKE_COMMAND}" -E make_directory build)
FetchContent_MakeAvailable(troupe)

add_compile_options(-O0)
foreach(example own_model plugin own_loop)
  set(folder "${troupe_SOURCE_DIR}/examples/${example}")
  add_subdirectory("${folder}" "${folder}/build")
endforeach()
