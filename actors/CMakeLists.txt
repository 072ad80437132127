troupe_library(actors PRECOMPILED caf LINKS troupe_control troupe_comm CAF::io)
