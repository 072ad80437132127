troupe_library(node
  SOURCES arguments.cpp check.cpp hosts.cpp node.cpp scheduler_pipe.cpp *_role.cpp
  LINKS troupe_cli troupe_actors troupe_training troupe_library
        troupe_report)
target_link_libraries(troupe_node PRIVATE nlohmann_json::nlohmann_json)

troupe_program(cluster-node SOURCES main.cpp LINKS troupe_node)
