troupe_library(report LINKS troupe_job troupe_plan troupe_checkpoint)
target_link_libraries(troupe_report PRIVATE nlohmann_json::nlohmann_json ZLIB::ZLIB)
