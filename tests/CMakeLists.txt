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

# What the GPU kit holds besides the package.
set(kit test-gpu test-node test-loops test-stacks)
add_custom_target(gpu-tests)
add_dependencies(gpu-tests ${kit})
troupe_relocatable(${kit})
set_property(TARGET test-loops APPEND PROPERTY INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS ${kit} DESTINATION test-bin COMPONENT gpu-kit EXCLUDE_FROM_ALL)
