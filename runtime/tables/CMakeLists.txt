find_package(absl REQUIRED)

troupe_library(tables LINKS troupe_job troupe_net troupe_checkpoint absl::flat_hash_map)
# NDEBUG is for Abseil, which would otherwise check its maps at every call. `ensure` stays.
target_compile_definitions(troupe_tables PRIVATE NDEBUG)
set_source_files_properties(key_index.cpp rule.cpp sparse_table.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-math-errno;-fno-semantic-interposition")
