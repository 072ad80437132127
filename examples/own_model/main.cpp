#include <troupe/program.hpp>

#include "spirals.hpp"

int main(int argc, char** argv) {
  register_spirals(troupe::registry());
  return troupe::main(argc, argv);
}
