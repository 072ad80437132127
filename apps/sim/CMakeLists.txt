troupe_program(cluster-sim LINKS troupe_cli troupe_sim nlohmann_json::nlohmann_json)
