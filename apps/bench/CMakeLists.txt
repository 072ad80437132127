troupe_library(bench_launch SOURCES launch/*.cpp LINKS troupe_comm troupe_net)

troupe_program(cluster-bench
  LINKS troupe_bench_launch troupe_cluster troupe_comm_tensors troupe_device Boost::program_options
        nlohmann_json::nlohmann_json)
