troupe_library(comm_suite SOURCES suite_*.cpp LINKS troupe_comm)
