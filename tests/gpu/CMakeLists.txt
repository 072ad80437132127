troupe_library(gpu_test_support SOURCES support/*.cpp LINKS troupe_comm_suite)

add_library(fake_driver SHARED device/fake_driver.cpp)
set_target_properties(fake_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}/fake-driver")

troupe_test(device SOURCES device/*_test.cpp LINKS troupe_device troupe_bench_launch)
add_dependencies(test-device fake_driver)
target_compile_definitions(test-device PRIVATE
  FAKE_DRIVER="$<TARGET_FILE:fake_driver>" HAS_CUDA_MODULE=$<TARGET_EXISTS:troupe_cuda>)

if(TARGET troupe_cuda_core)
  troupe_test(nccl SOURCES nccl/*.cpp stand_in/*.cpp LINKS troupe_cuda_core troupe_gpu_test_support)
endif()

# Declared whether or not the module is, so that a build without it fails these cases and says why.
troupe_test(gpu SOURCES hardware/*.cpp PRECOMPILED torch
  LINKS troupe_device troupe_gpu_test_support troupe_bench_launch LibTorch::cpu LABELS gpu)
