troupe_test(actors SOURCES simulation_test.cpp messages_test.cpp LINKS troupe_sim)
troupe_test(in-process SOURCES in_process_test.cpp LINKS troupe_actors troupe_engine)
