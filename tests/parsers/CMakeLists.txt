if(NOT TROUPE_FUZZ)
  troupe_library(tensor_harness SOURCES tensor_harness.cpp PRECOMPILED torch LINKS troupe_data)
  troupe_test(parsers
    SOURCES *_test.cpp allocations.cpp harness.cpp manifest_harness.cpp record_harness.cpp
    LINKS troupe_tensor_harness nlohmann_json::nlohmann_json)
  set_source_files_properties(properties_test.cpp PROPERTIES
    COMPILE_DEFINITIONS TROUPE_WORDS="${CMAKE_CURRENT_SOURCE_DIR}/words.dict")
  # For the linter.
  troupe_library(fuzzer SOURCES fuzzer.cpp LINKS troupe_messages)
  target_compile_definitions(troupe_fuzzer PRIVATE TROUPE_PARSER=idx_parser)
  return()
endif()

# For fuzz.sh. These take the parsers' own sources, to spare the sanitizers the rest of a library.
set(runtime "${PROJECT_SOURCE_DIR}/runtime")
troupe_library(harness LINKS troupe_messages nlohmann_json::nlohmann_json ZLIB::ZLIB
  SOURCES harness.cpp ${runtime}/os/files.cpp ${runtime}/os/host.cpp ${runtime}/os/scratch.cpp
    ${runtime}/checkpoint/checksum.cpp)
troupe_library(manifest_harness LINKS troupe_harness
  SOURCES manifest_harness.cpp ${runtime}/checkpoint/manifest.cpp
    ${runtime}/checkpoint/safetensors.cpp)
troupe_library(tensor_harness LINKS troupe_manifest_harness LibTorch::cpu
  SOURCES tensor_harness.cpp ${runtime}/data/idx_file.cpp ${runtime}/checkpoint/tensor_file.cpp)
troupe_library(record_harness LINKS troupe_harness troupe_plan
  SOURCES record_harness.cpp ${runtime}/data/records/*.cpp ${runtime}/data/text/utf8.cpp
    ${runtime}/job/job.cpp ${runtime}/job/suggest.cpp)

function(troupe_fuzzer parser harness)
  troupe_program(fuzz-${parser} SOURCES fuzzer.cpp LINKS troupe_${harness})
  target_compile_definitions(fuzz-${parser} PRIVATE TROUPE_PARSER=${parser}_parser)
  target_link_options(fuzz-${parser} PRIVATE -fsanitize=fuzzer)
endfunction()

troupe_fuzzer(idx tensor_harness)
troupe_fuzzer(safetensors tensor_harness)
troupe_fuzzer(manifest manifest_harness)
troupe_fuzzer(csv record_harness)
troupe_fuzzer(slots record_harness)
