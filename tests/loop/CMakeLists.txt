add_executable(test-loops loops.cpp)
target_link_libraries(test-loops PRIVATE troupe::troupe)
target_compile_options(test-loops PRIVATE -O0
  $<TARGET_PROPERTY:troupe_settings,INTERFACE_COMPILE_OPTIONS>)
set_target_properties(test-loops PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")

# For the linter. The tests build the example as a user does, against an install.
add_subdirectory("${PROJECT_SOURCE_DIR}/examples/own_loop" own_loop EXCLUDE_FROM_ALL)

troupe_pytest(own-loop FILES test_loops.py test_loop_options.py test_registered_roles.py)
troupe_pytest(install FILES test_commands.py test_install.py)
