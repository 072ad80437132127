troupe_program(test-node SOURCES test_node.cpp PRECOMPILED torch LINKS troupe_node)
set_target_properties(test-node PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")

add_library(test-no-locks MODULE no_locks.cpp)
target_link_libraries(test-no-locks PRIVATE troupe_settings)
set_target_properties(test-no-locks PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")

# troupe_pytest(NAME FILES files... [LABELS gpu]): pytest files of the calling folder, run by CTest.
function(troupe_pytest name)
  cmake_parse_arguments(ARG "" "" "FILES;LABELS" ${ARGN})
  add_test(NAME ${name}
    COMMAND "${PROJECT_SOURCE_DIR}/.venv/bin/python" -m pytest --quiet --tb=short -rfEs ${ARG_FILES}
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}")
  set_tests_properties(${name} PROPERTIES
    ENVIRONMENT "TROUPE_BUILD=${PROJECT_BINARY_DIR}" TIMEOUT 900 LABELS "${ARG_LABELS}")
endfunction()

troupe_pytest(end-to-end-training FILES
  test_training.py test_optimizers.py test_models.py test_data.py)
troupe_pytest(end-to-end-files FILES test_output.py test_changed_folder.py test_bad_input.py)
troupe_pytest(end-to-end-processes FILES test_roles.py test_failures.py)
troupe_pytest(end-to-end-collectives FILES test_sharding.py)
troupe_pytest(end-to-end-pipelines FILES
  test_pipelines.py test_stage_boundaries.py test_plan.py)
troupe_pytest(end-to-end-reproducible FILES test_reproducible.py)
troupe_pytest(end-to-end-checkpoints FILES test_checkpoints.py test_resuming.py)
troupe_pytest(end-to-end-recovery FILES test_recovery.py test_elastic.py)
troupe_pytest(end-to-end-soaks FILES test_soaks.py)
troupe_pytest(end-to-end-fault-pairs FILES test_fault_pairs.py)
troupe_pytest(end-to-end-members FILES test_gateway.py test_samplers.py test_launchers.py)
troupe_pytest(tutorial FILES test_tutorial.py)
troupe_pytest(end-to-end-hosts FILES test_hosts.py)
set_tests_properties(end-to-end-hosts PROPERTIES SKIP_REGULAR_EXPRESSION "NOT TESTED")
