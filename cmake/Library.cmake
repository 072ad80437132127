# The two targets that users link. They pass on the public headers, and none of the project's own
# include folders, warnings or dependencies but LibTorch.

# For a plugin, which cluster-node loads.
add_library(troupe_plugin INTERFACE)
add_library(troupe::plugin ALIAS troupe_plugin)
target_include_directories(troupe_plugin INTERFACE
  "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>" $<INSTALL_INTERFACE:include>)
target_compile_features(troupe_plugin INTERFACE cxx_std_20)
target_link_libraries(troupe_plugin INTERFACE LibTorch::cpu)
set_target_properties(troupe_plugin PROPERTIES EXPORT_NAME plugin)

# For a program, which is then a cluster-node itself. The libraries that define the public functions
# go in whole, and bring what they need of the others.
add_library(troupe_troupe SHARED
  $<TARGET_OBJECTS:troupe_node> $<TARGET_OBJECTS:troupe_library> $<TARGET_OBJECTS:troupe_python>)
add_library(troupe::troupe ALIAS troupe_troupe)
target_link_libraries(troupe_troupe PRIVATE troupe_python PUBLIC troupe_plugin)
add_dependencies(troupe_troupe gpu-module)
# Its calls stay its own, even in a program with another version of some header-only library.
target_link_options(troupe_troupe PRIVATE LINKER:-Bsymbolic-functions LINKER:--no-undefined)
set_target_properties(troupe_troupe PROPERTIES OUTPUT_NAME troupe EXPORT_NAME troupe
  LINKER_LANGUAGE CXX SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
