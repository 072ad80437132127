# These see only what a user's project does. The examples share one object, to compile it once.
set(examples "${PROJECT_SOURCE_DIR}/examples")
add_library(example-spirals OBJECT "${examples}/own_model/spirals.cpp")
target_link_libraries(example-spirals PRIVATE troupe::plugin)

add_executable(example-own-model "${examples}/own_model/main.cpp")
target_link_libraries(example-own-model PRIVATE example-spirals troupe::troupe)

add_library(example-plugin MODULE "${examples}/plugin/plugin.cpp")
target_link_libraries(example-plugin PRIVATE example-spirals troupe::plugin)

add_library(test-plugin MODULE odd_plugin.cpp)
target_link_libraries(test-plugin PRIVATE troupe::plugin)

set(targets example-spirals example-own-model example-plugin test-plugin)
set_target_properties(${targets} PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin"
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")
foreach(target IN LISTS targets)
  target_compile_options(${target} PRIVATE -O0
    $<TARGET_PROPERTY:troupe_settings,INTERFACE_COMPILE_OPTIONS>)
endforeach()

troupe_pytest(end-to-end-library FILES test_library.py test_user_errors.py test_torchscript.py)
troupe_pytest(end-to-end-modules FILES test_ordinary_modules.py)
