find_package(absl REQUIRED)

troupe_library(tables LINKS troupe_job troupe_net troupe_checkpoint absl::flat_hash_map)
set_source_files_properties(rule.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-math-errno")
