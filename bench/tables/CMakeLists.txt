troupe_program(table-load LINKS troupe_tables)
set_target_properties(table-load PROPERTIES
  EXCLUDE_FROM_ALL ON RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bench-bin")
add_custom_target(bench-tables DEPENDS table-load)
