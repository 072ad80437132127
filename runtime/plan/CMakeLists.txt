troupe_library(plan LINKS troupe_messages)
