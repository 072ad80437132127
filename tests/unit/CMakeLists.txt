troupe_test(unit LINKS troupe_control)

add_test(NAME layering COMMAND "${PROJECT_SOURCE_DIR}/.venv/bin/python" -m pytest --quiet
  "${CMAKE_CURRENT_SOURCE_DIR}" WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
