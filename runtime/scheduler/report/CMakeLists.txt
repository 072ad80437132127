troupe_library(report LINKS troupe_scheduler troupe_checkpoint)
target_link_libraries(troupe_report PRIVATE nlohmann_json::nlohmann_json Boost::headers)

find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
target_include_directories(troupe_report SYSTEM PRIVATE "${PROTOZERO_INCLUDE_DIR}")
