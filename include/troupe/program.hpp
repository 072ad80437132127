#pragma once

// For a program of your own, which links troupe::troupe.

#include <troupe/registry.hpp>

namespace troupe {

/// To be filled before `main` is called.
Registry& registry();

/// All of cluster-node, with what `registry` knows. It starts a job's other processes by running
/// this program again. The program must not have started a thread or used a GPU.
int main(int argc, char** argv);

}  // namespace troupe
