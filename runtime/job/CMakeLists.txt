troupe_library(job LINKS troupe_os troupe_plan)
target_link_libraries(troupe_job PRIVATE tomlplusplus::tomlplusplus)
target_link_libraries(troupe_job PRIVATE ZLIB::ZLIB nlohmann_json::nlohmann_json)

find_package(utf8cpp REQUIRED)
target_link_libraries(troupe_job PUBLIC utf8cpp)
