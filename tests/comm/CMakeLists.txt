troupe_library(comm_suite SOURCES suite_*.cpp LINKS troupe_comm)

troupe_test(comm SOURCES conformance_test.cpp groups_test.cpp one_mapping_test.cpp
  LINKS troupe_comm_cpu troupe_comm_suite)
# A program of its own, because a process that forks must have no other threads.
troupe_test(comm-processes SOURCES processes_test.cpp LINKS troupe_comm_cpu troupe_bench_launch)
troupe_test(comm-tensors SOURCES tensors_test.cpp LINKS troupe_comm_cpu troupe_comm_tensors
  PRECOMPILED torch)

foreach(part commands small-dev-shm)
  add_test(NAME cluster-bench-${part} COMMAND
    "${CMAKE_CURRENT_SOURCE_DIR}/cluster_bench_test.sh" $<TARGET_FILE:cluster-bench> ${part})
  set_tests_properties(cluster-bench-${part} PROPERTIES TIMEOUT 900 SKIP_RETURN_CODE 77)
endforeach()

# The shared-memory backend under each sanitizer. It needs no LibTorch, and compiles as one unit.
set(comm "${PROJECT_SOURCE_DIR}/runtime/comm")
foreach(sanitizer thread address)
  troupe_test(comm-${sanitizer}-sanitizer SOURCES one_mapping_test.cpp suite_*.cpp ${comm}/*.cpp
    ${comm}/shm/*.cpp ${comm}/cpu/pending_work.cpp ${comm}/cpu/reduce.cpp)
  set(target test-comm-${sanitizer}-sanitizer)
  target_compile_options(${target} PRIVATE -fsanitize=${sanitizer} -fopenmp-simd -O1 -g1)
  target_link_options(${target} PRIVATE -fsanitize=${sanitizer})
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD_MODE BATCH UNITY_BUILD_BATCH_SIZE 0 EXPORT_COMPILE_COMMANDS OFF)
endforeach()
