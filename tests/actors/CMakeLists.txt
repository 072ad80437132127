troupe_test(actors SOURCES messages_test.cpp partition_test.cpp recovery_test.cpp saving_test.cpp
  simulation_test.cpp LINKS troupe_sim)
troupe_test(in-process SOURCES in_process_test.cpp LINKS troupe_actors troupe_training troupe_report)

add_test(NAME simulation COMMAND cluster-sim --seeds 1000)
add_test(NAME simulation-stop-at-start COMMAND cluster-sim --seeds 1 --seed 82654)
add_test(NAME simulation-stop-behind-servers COMMAND cluster-sim --seeds 1 --seed 18597)
add_test(NAME simulation-save-behind-servers COMMAND cluster-sim --seeds 1 --seed 13373)
add_test(NAME simulation-stale-reports COMMAND cluster-sim --seeds 1 --seed 73645)
add_test(NAME simulation-saved-before-restart COMMAND cluster-sim --seeds 1 --seed 30437)
add_test(NAME simulation-shrink-of-copies COMMAND cluster-sim --seeds 1 --seed 5436 --partition)
add_test(NAME simulation-leaver-of-copies COMMAND cluster-sim --seeds 1 --seed 3141 --partition)
add_test(NAME simulation-large COMMAND cluster-sim --workers 1000 --stages 4 --steps 5)

# The simulator must catch each of these.
foreach(bug early-vote half-copy trusted-dropout)
  add_test(NAME planted-${bug} COMMAND cluster-sim --seeds 3000 --plant ${bug})
  set_tests_properties(planted-${bug} PROPERTIES PASS_REGULAR_EXPRESSION "replay it with")
endforeach()
foreach(bug parity-in-place stale-parity)
  add_test(NAME planted-${bug} COMMAND cluster-sim --seeds 300 --partition --plant ${bug})
  set_tests_properties(planted-${bug} PROPERTIES PASS_REGULAR_EXPRESSION "replay it with")
endforeach()
