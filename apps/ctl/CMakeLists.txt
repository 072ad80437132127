troupe_program(cluster-ctl LINKS troupe_cli troupe_os)
add_dependencies(cluster-ctl cluster-node)
