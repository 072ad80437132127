troupe_library(device LINKS troupe_comm_cpu ${CMAKE_DL_LIBS})
