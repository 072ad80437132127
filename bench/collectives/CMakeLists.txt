# What compare.py runs. Open MPI serves only as the rival, so the project configures without it.
add_custom_target(bench-collectives DEPENDS cluster-bench)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)
if(MPI_CXX_FOUND)
  troupe_program(mpi-all-reduce LINKS MPI::MPI_CXX)
  set_target_properties(mpi-all-reduce PROPERTIES
    EXCLUDE_FROM_ALL ON RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bench-bin")
  add_dependencies(bench-collectives mpi-all-reduce)
endif()
