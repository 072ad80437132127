troupe_library(test_support SOURCES support/*.cpp LINKS troupe_messages)

# The later folders use what these two define.
add_subdirectory(comm)
add_subdirectory(end_to_end)
file(GLOB lists CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */CMakeLists.txt)
list(TRANSFORM lists REPLACE "/.*" "" OUTPUT_VARIABLE folders)
list(REMOVE_ITEM folders comm end_to_end)
foreach(folder IN LISTS folders)
  add_subdirectory(${folder})
endforeach()

add_custom_target(gpu-tests)
add_dependencies(gpu-tests test-gpu test-node)
