#include "runtime/device/module.hpp"

#include <dlfcn.h>
#include <link.h>

#include "messages/text.hpp"

namespace troupe::device {
namespace {

/// NVIDIA's libraries open one another by name, as NVRTC does its builtins when it first compiles a
/// kernel, and do not all know where the wheels lie. A name that is loaded needs no search, and so
/// finds no other toolkit's library either. Each here comes before those that need it.
void load_wheels(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  std::error_code absent;
  for (const char* wheel : {"cu13", "cudnn", "cusparselt", "nccl", "nvshmem"}) {
    const std::filesystem::directory_iterator libraries(folder / wheel / "lib", absent);
    files.insert(files.end(), begin(libraries), end(libraries));
  }
  for (const char* name :
       {"cublasLt", "cublas", "nvrtc-builtins", "nvrtc", "cudnn", "nvJitLink", "cufft", "curand",
        "cusparse", "cusparseLt", "cusolver", "nccl", "nvshmem_host", "cufile"}) {
    for (const std::filesystem::path& file : files) {
      const bool is_wanted = file.filename().string().starts_with(concat("lib", name, ".so."));
      if (is_wanted && dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr) break;
    }
  }
}

}  // namespace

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
  load_wheels(path.parent_path() / "troupe/libtorch/../nvidia");
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module == nullptr ? nullptr : dlsym(module, "troupe_open_cuda");
  if (entry == nullptr) return {.problem = concat("the CUDA module failed to load: ", dlerror())};
  const auto has_cuda = reinterpret_cast<decltype(&troupe_libtorch_has_cuda)>(
      dlsym(module, "troupe_libtorch_has_cuda"));
  if (has_cuda == nullptr || !has_cuda()) {
    return {.problem =
                "LibTorch was used before Troupe could load CUDA, and so has turned CUDA off; make "
                "no tensor in a library that is loaded before libtroupe.so"};
  }
  return {.open = reinterpret_cast<decltype(Module::open)>(entry)};
}

}  // namespace troupe::device
