// Times Open MPI's float32 all-reduce as cluster-bench times Troupe's, both in place and into a
// second buffer. Usage: mpirun -n 2 mpi-all-reduce SECONDS BYTES...

#include <iostream>
#include <string>
#include <vector>

#include <mpi.h>

#include "apps/bench/timing.hpp"

namespace {

double greatest(double value) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return value;
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  for (int argument = 2; argument < argc; ++argument) {
    const auto bytes = std::stoul(argv[argument]);
    std::vector<float> input(bytes / sizeof(float));
    std::vector<float> output(input.size());
    for (const void* source : std::vector<const void*>{MPI_IN_PLACE, input.data()}) {
      const auto all_reduce = [&] {
        MPI_Allreduce(source, output.data(), static_cast<int>(output.size()), MPI_FLOAT, MPI_SUM,
                      MPI_COMM_WORLD);
      };
      const double time =
          troupe::bench::median_microseconds(all_reduce, greatest, std::stod(argv[1]));
      if (rank != 0) continue;
      std::cout << R"({"bytes":)" << bytes << R"(,"median_us":)" << time << "}" << std::endl;
    }
  }
  MPI_Finalize();
}
