troupe_library(comm LINKS troupe_messages)
