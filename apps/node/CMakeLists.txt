troupe_library(node
  SOURCES arguments.cpp check.cpp local_role.cpp node.cpp scheduler_role.cpp worker_role.cpp
  LINKS troupe_cli troupe_actors troupe_engine troupe_report)

troupe_program(cluster-node SOURCES main.cpp LINKS troupe_node)
