// A libcuda.so.1 that can only list GPUs: the environment says what it answers.

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

extern "C" int cuInit(unsigned /*flags*/) { return std::stoi(std::getenv("FAKE_DRIVER_RESULT")); }

extern "C" int cuDeviceGetCount(int* count) {
  *count = std::stoi(std::getenv("FAKE_DRIVER_GPUS"));
  return 0;
}

extern "C" int cuDeviceGet(int* device, int ordinal) {
  *device = ordinal + 1;
  return 0;
}

extern "C" int cuDeviceGetUuid_v2(void* uuid, int device) {
  std::memset(uuid, device, 16);
  return 0;
}

extern "C" int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::snprintf(name, size, "Fake GPU");
  return 0;
}

extern "C" int cuDeviceTotalMem_v2(std::size_t* bytes, int /*device*/) {
  *bytes = std::size_t{80} << 30;
  return 0;
}
