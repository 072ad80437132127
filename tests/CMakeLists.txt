troupe_library(test_support SOURCES support/*.cpp LINKS troupe_messages)

add_subdirectory(comm)
add_subdirectory(gpu)
