find_path(PCRE2_INCLUDE_DIR pcre2.h REQUIRED)
find_library(PCRE2_LIBRARY pcre2-8 REQUIRED)

troupe_library(text LINKS troupe_job nlohmann_json::nlohmann_json "${PCRE2_LIBRARY}")
target_include_directories(troupe_text SYSTEM PRIVATE "${PCRE2_INCLUDE_DIR}")
