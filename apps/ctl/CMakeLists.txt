troupe_program(cluster-ctl LINKS troupe_cli troupe_actors troupe_report troupe_records)
add_dependencies(cluster-ctl cluster-node)
