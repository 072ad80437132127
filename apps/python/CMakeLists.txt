# It goes into libtroupe.so, which the package loads.
troupe_library(python PRECOMPILED torch LINKS troupe_node troupe_script)
target_link_libraries(troupe_python PRIVATE nlohmann_json::nlohmann_json)
