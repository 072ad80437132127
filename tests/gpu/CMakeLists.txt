troupe_library(gpu_test_support SOURCES support/*.cpp LINKS troupe_comm_suite)

add_library(fake_driver SHARED device/fake_driver.cpp)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/fake-driver")

troupe_test(device SOURCES device/*_test.cpp LINKS troupe_device troupe_bench_launch LibTorch::cpu)
add_dependencies(test-device fake_driver gpu-module)
target_compile_definitions(test-device PRIVATE
  FAKE_DRIVER="$<TARGET_FILE:fake_driver>" HAS_CUDA_MODULE=$<TARGET_EXISTS:troupe_cuda>)

if(TARGET troupe_cuda_core)
  troupe_test(nccl SOURCES nccl/*.cpp stand_in/*.cpp LINKS troupe_cuda_core troupe_gpu_test_support)
endif()

# Declared whether or not the module is, so that a build without it fails these cases and says why.
troupe_test(gpu SOURCES hardware/*.cpp PRECOMPILED torch
  LINKS troupe_device troupe_gpu_test_support troupe_bench_launch LibTorch::cpu LABELS gpu)
troupe_pytest(end-to-end-gpu FILES cases.py LABELS gpu)

troupe_program(test-on-meta SOURCES on_meta.cpp PRECOMPILED torch LINKS troupe_training)
add_library(test-stacks MODULE stacks.cpp)
find_package(absl REQUIRED)
target_link_libraries(test-stacks PRIVATE troupe_settings absl::symbolize)
set_target_properties(test-on-meta test-stacks PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin"
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")

troupe_pytest(gpu-paths FILES test_paths.py)
troupe_pytest(gpu-kit FILES test_kit.py)
set_tests_properties(gpu-kit PROPERTIES SKIP_REGULAR_EXPRESSION "NOT TESTED" TIMEOUT 1800 COST 1000)
