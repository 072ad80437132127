# The two targets that users link. They pass on the public headers, and none of the project's own
# include folders or warnings.

# For a plugin, which cluster-node loads.
add_library(troupe_plugin INTERFACE)
add_library(troupe::plugin ALIAS troupe_plugin)
target_include_directories(troupe_plugin INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_compile_features(troupe_plugin INTERFACE cxx_std_20)
target_link_libraries(troupe_plugin INTERFACE LibTorch::cpu)

# For a program, which is then a cluster-node itself.
add_library(troupe_troupe INTERFACE)
add_library(troupe::troupe ALIAS troupe_troupe)
target_link_libraries(troupe_troupe INTERFACE $<LINK_ONLY:troupe_node> troupe_plugin)
