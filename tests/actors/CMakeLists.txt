troupe_test(actors SOURCES messages_test.cpp recovery_test.cpp saving_test.cpp simulation_test.cpp
  LINKS troupe_sim)
troupe_test(in-process SOURCES in_process_test.cpp LINKS troupe_actors troupe_training troupe_report)

add_test(NAME simulation COMMAND cluster-sim --seeds 1000)
add_test(NAME simulation-stop-at-start COMMAND cluster-sim --seeds 1 --seed 82654)
add_test(NAME simulation-large COMMAND cluster-sim --workers 1000 --stages 4 --steps 5)

# The simulator must catch each of these bugs. It is planted in a copy of one production file, which
# the linker then takes instead of the library's.
function(plant_bug name file correct wrong)
  set(original "${PROJECT_SOURCE_DIR}/${file}")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${original}")
  set_source_files_properties("${original}" TARGET_DIRECTORY troupe_scheduler troupe_worker
    PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
  file(READ "${original}" source)
  string(REPLACE "${correct}" "${wrong}" planted "${source}")
  if(planted STREQUAL source)
    message(FATAL_ERROR "The bug ${name} no longer fits ${file}; update it here.")
  endif()
  set(copy "${CMAKE_CURRENT_BINARY_DIR}/planted-${name}.cpp")
  file(GENERATE OUTPUT "${copy}" CONTENT "${planted}")
  add_executable(planted-${name} "${copy}" $<TARGET_OBJECTS:cluster-sim>)
  target_link_libraries(planted-${name} PRIVATE troupe_cli troupe_sim)
  set_target_properties(planted-${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")
  add_test(NAME planted-${name} COMMAND planted-${name} --seeds 3000)
  set_tests_properties(planted-${name} PROPERTIES PASS_REGULAR_EXPRESSION "replay it with")
endfunction()

plant_bug(early-vote runtime/worker/step_runner.cpp
[[  engine_.finish_reductions();
  holding_.in_vote = true;
  activity_.show(Doing::voting);
  const Vote vote = engine_.vote();
]]
[[  holding_.in_vote = true;
  const Vote vote = engine_.vote();
  engine_.finish_reductions();
]])

plant_bug(trusted-dropout runtime/scheduler/recovery_plan.cpp
  "return entry && (entry->carries_state || holding.generation == journaled);"
  "return !entry || entry->carries_state || holding.generation == journaled;")

plant_bug(half-copy runtime/worker/step_runner.cpp
[[  engine_.sync_weights({order.source_replica, order.holders, origin_});
  holding_ = once_synced_;
]]
[[  holding_ = once_synced_;
  engine_.sync_weights({order.source_replica, order.holders, origin_});
]])
