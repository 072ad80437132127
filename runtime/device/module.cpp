#include "runtime/device/module.hpp"

#include <dlfcn.h>

#include "messages/text.hpp"

namespace troupe::device {

std::filesystem::path cuda_module_path() {
  const auto program = std::filesystem::read_symlink("/proc/self/exe");
  return program.parent_path().parent_path() / "lib" / "libtroupe_cuda.so";
}

Module load_module(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) {
    return {.problem = concat("this build has no CUDA module (", path.string(),
                              "); it needs a LibTorch with CUDA, and CUDA's and NCCL's headers")};
  }
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module == nullptr ? nullptr : dlsym(module, "troupe_open_cuda");
  if (entry == nullptr) return {.problem = concat("the CUDA module failed to load: ", dlerror())};
  return {.open = reinterpret_cast<decltype(Module::open)>(entry)};
}

}  // namespace troupe::device
