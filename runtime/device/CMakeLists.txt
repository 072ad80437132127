troupe_library(device SOURCES *.cpp cpu/*.cpp LINKS troupe_comm_cpu troupe_messages ${CMAKE_DL_LIBS})
