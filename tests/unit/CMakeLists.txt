troupe_test(unit LINKS troupe_scheduler troupe_worker troupe_cluster)
set_source_files_properties(job_test.cpp PROPERTIES
  COMPILE_DEFINITIONS TROUPE_DOCS="${PROJECT_SOURCE_DIR}/docs")

add_test(NAME layering COMMAND "${PROJECT_SOURCE_DIR}/.venv/bin/python" -m pytest --quiet
  "${CMAKE_CURRENT_SOURCE_DIR}" WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
