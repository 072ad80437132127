// A libcuda.so.1 that can only be counted on: the environment says what it answers.

#include <cstdlib>
#include <string>

extern "C" int cuInit(unsigned /*flags*/) { return std::stoi(std::getenv("FAKE_DRIVER_RESULT")); }

extern "C" int cuDeviceGetCount(int* count) {
  *count = std::stoi(std::getenv("FAKE_DRIVER_GPUS"));
  return 0;
}
