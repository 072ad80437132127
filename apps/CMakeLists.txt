troupe_library(cli LINKS troupe_messages Boost::program_options)

add_subdirectory(bench)
add_subdirectory(ctl)
add_subdirectory(node)
add_subdirectory(python)
add_subdirectory(sim)

add_custom_target(programs)
add_dependencies(programs cluster-node cluster-ctl cluster-bench cluster-sim troupe_troupe)
