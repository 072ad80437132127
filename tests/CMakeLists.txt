troupe_library(test_support SOURCES support/*.cpp LINKS troupe_messages)

add_subdirectory(comm)
add_subdirectory(gpu)
add_subdirectory(end_to_end)
add_subdirectory(text)
add_subdirectory(unit)
add_subdirectory(actors)

add_custom_target(gpu-tests)
add_dependencies(gpu-tests test-gpu test-node)
