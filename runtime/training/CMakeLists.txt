troupe_library(training SOURCES *.cpp */*.cpp PRECOMPILED torch
  LINKS troupe_worker troupe_watch troupe_device troupe_cluster troupe_tables)
target_link_libraries(troupe_training PRIVATE nlohmann_json::nlohmann_json)
