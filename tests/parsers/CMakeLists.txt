troupe_library(harness SOURCES harness.cpp LINKS troupe_os ZLIB::ZLIB)
troupe_library(manifest_harness SOURCES manifest_harness.cpp
  LINKS troupe_harness troupe_checkpoint nlohmann_json::nlohmann_json)

if(NOT TROUPE_FUZZ)
  troupe_library(tensor_harness SOURCES tensor_harness.cpp PRECOMPILED torch
    LINKS troupe_harness troupe_data)
  troupe_test(parsers SOURCES *_test.cpp allocations.cpp
    LINKS troupe_manifest_harness troupe_tensor_harness)
  set_source_files_properties(properties_test.cpp PROPERTIES
    COMPILE_DEFINITIONS TROUPE_WORDS="${CMAKE_CURRENT_SOURCE_DIR}/words.dict")
  return()
endif()

# For fuzz.sh. This takes the parsers' own sources, to spare the sanitizers the rest of a library.
troupe_library(tensor_harness SOURCES tensor_harness.cpp
  "${PROJECT_SOURCE_DIR}/runtime/data/idx_file.cpp"
  "${PROJECT_SOURCE_DIR}/runtime/checkpoint/tensor_file.cpp"
  LINKS troupe_harness troupe_checkpoint LibTorch::cpu)

function(troupe_fuzzer parser harness)
  troupe_program(fuzz-${parser} SOURCES fuzzer.cpp LINKS troupe_${harness})
  target_compile_definitions(fuzz-${parser} PRIVATE TROUPE_PARSER=${parser}_parser)
  target_link_options(fuzz-${parser} PRIVATE -fsanitize=fuzzer)
endfunction()

troupe_fuzzer(idx tensor_harness)
troupe_fuzzer(safetensors tensor_harness)
troupe_fuzzer(manifest manifest_harness)
