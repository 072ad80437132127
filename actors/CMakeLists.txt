troupe_library(actors PRECOMPILED caf LINKS troupe_scheduler troupe_worker troupe_comm troupe_cluster CAF::io)

troupe_library(sim SOURCES sim/*.cpp LINKS troupe_actors troupe_tables)
