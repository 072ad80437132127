troupe_program(test-node SOURCES test_node.cpp PRECOMPILED torch LINKS troupe_node)
set_target_properties(test-node PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")
