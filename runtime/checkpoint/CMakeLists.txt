troupe_library(checkpoint SOURCES checksum.cpp manifest.cpp safetensors.cpp store.cpp LINKS troupe_os)
target_link_libraries(troupe_checkpoint PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)

troupe_library(tensor_file SOURCES tensor_file.cpp PRECOMPILED torch
  LINKS troupe_checkpoint LibTorch::cpu)
