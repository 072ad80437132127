add_subdirectory(text)
add_subdirectory(records)
add_subdirectory(images)

troupe_library(data PRECOMPILED torch
  LINKS troupe_text troupe_records troupe_images troupe_tensor_file ZLIB::ZLIB)
target_link_libraries(troupe_data PRIVATE nlohmann_json::nlohmann_json)
set_source_files_properties(arrays.cpp PROPERTIES COMPILE_OPTIONS -fopenmp-simd)
