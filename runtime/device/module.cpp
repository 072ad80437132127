#include "runtime/device/module.hpp"

#include <dlfcn.h>
#include <link.h>

#include "messages/text.hpp"

namespace troupe::device {

std::filesystem::path cuda_module_path() {
  // This code is in a program, whose name here is empty, or in the library that a user's links.
  Dl_info info{};
  link_map* object = nullptr;
  ::dladdr1(reinterpret_cast<void*>(&cuda_module_path), &info, reinterpret_cast<void**>(&object),
            RTLD_DL_LINKMAP);
  const bool is_in_library = object != nullptr && object->l_name[0] != '\0';
  const auto file =
      std::filesystem::weakly_canonical(is_in_library ? object->l_name : "/proc/self/exe");
  return file.parent_path().parent_path() / "lib" / "libtroupe_cuda.so";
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
