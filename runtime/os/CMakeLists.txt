troupe_library(os LINKS troupe_messages)
