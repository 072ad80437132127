troupe_library(cli LINKS troupe_messages Boost::program_options)

add_subdirectory(bench)
add_subdirectory(ctl)
add_subdirectory(node)
