// What the driver said holds for the life of a process, so each case has a process of its own.

#include "runtime/device/open.hpp"

#include <cstdint>
#include <cstdlib>
#include <fstream>

#include <ATen/detail/CUDAHooksInterface.h>
#include <dlfcn.h>
#include <doctest/doctest.h>

#include "apps/bench/launch/local_ranks.hpp"
#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/device/module.hpp"

namespace troupe::device {
namespace {

using doctest::Contains;

/// What `body` returns there, or why that process failed.
doctest::String in_a_process(const std::function<std::string()>& body) {
  bench::LocalRanks process(1, [&](int, const auto& answers) { answers->set("answer", body()); });
  if (const auto failure = process.first_failure()) return ("error: " + failure->cause).c_str();
  return process.rendezvous().get("answer", comm::Clock::now(), {}).c_str();
}

/// Once it is loaded, the fake is what the name libcuda.so.1 finds.
void use_fake_driver(int result, int gpus) {
  setenv("FAKE_DRIVER_RESULT", concat(result).c_str(), 1);
  setenv("FAKE_DRIVER_GPUS", concat(gpus).c_str(), 1);
  if (dlopen(FAKE_DRIVER, RTLD_NOW) == nullptr) throw std::runtime_error(dlerror());
}

bool is_loaded(std::string_view library) {
  std::ifstream maps("/proc/self/maps");
  return concat(maps.rdbuf()).find(library) != std::string::npos;
}

std::string try_gpu(int index) {
  std::string found = counted(std::ssize(usable_gpus()), "GPU");
  found += is_loaded("libtroupe_cuda") || is_loaded("libnccl") ? ", module; " : "; ";
  try {
    open_gpu(index);
  } catch (const InputError& error) {
    return found + error.what();
  }
  return found + "opened";
}

TEST_CASE("a CPU device copies through aligned host memory") {
  const auto cpu = open_cpu(comm::CpuTransport::automatic);
  CHECK(cpu->kind() == Kind::cpu);
  const auto host = cpu->allocate_host(3);
  CHECK(reinterpret_cast<std::uintptr_t>(host.get()) % host_alignment_bytes == 0);
  std::string text = "abc";
  cpu->download(host.get(), text.data(), 3);
  cpu->upload(text.data() + 1, host.get(), 2);
  cpu->synchronize(comm::Clock::now(), {});
  CHECK(text == "aab");
}

TEST_CASE("with no visible GPU the module is not loaded") {
  CHECK(in_a_process([] {
          setenv("CUDA_VISIBLE_DEVICES", "", 1);
          return try_gpu(0);
        }) == Contains("0 GPUs; cannot use GPU 0: "));
}

TEST_CASE("a driver that does not start is explained") {
  const auto with_result = [](int result) {
    return in_a_process([result] {
      use_fake_driver(result, 1);
      return try_gpu(0);
    });
  };
  CHECK(with_result(34) ==
        Contains("0 GPUs; cannot use GPU 0: libcuda.so.1 is the CUDA toolkit's"));
  CHECK(with_result(100) == Contains("0 GPUs; cannot use GPU 0: the NVIDIA driver shows no GPU"));
  CHECK(with_result(803) == Contains("failed to start, with CUDA error 803"));
}

TEST_CASE("a module that is missing or broken is explained") {
  CHECK(doctest::String(load_module("/no/such/module.so").problem.c_str()) ==
        Contains("this build has no CUDA module (/no/such/module.so)"));
  CHECK(doctest::String(load_module(FAKE_DRIVER).problem.c_str()) ==
        Contains("undefined symbol: troupe_open_cuda"));
}

TEST_CASE("with a GPU the module is loaded, or its absence is explained") {
  const auto answer = in_a_process([] {
    use_fake_driver(0, 2);
    return try_gpu(2) + "; " + why_gpus_are_unusable();
  });
  if (HAS_CUDA_MODULE) {
    CHECK(answer == "2 GPUs, module; cannot use GPU 2: this process sees 2 GPUs; ");
  } else {
    CHECK(answer == Contains("0 GPUs; cannot use GPU 2: this build has no CUDA module"));
  }
}

TEST_CASE("GPUs have their own ids" * doctest::skip(!HAS_CUDA_MODULE)) {
  CHECK(in_a_process([] {
          use_fake_driver(0, 2);
          const std::vector<Gpu> gpus = usable_gpus();
          return gpus.at(0).uuid == gpus.at(1).uuid ? "one id" : gpus[1].model;
        }) == "Fake GPU");
}

TEST_CASE("a LibTorch that has looked for CUDA too early is explained" *
          doctest::skip(!HAS_CUDA_MODULE)) {
  CHECK(in_a_process([] {
          use_fake_driver(0, 1);
          at::detail::getCUDAHooks();
          return try_gpu(0);
        }) == Contains("0 GPUs, module; cannot use GPU 0: LibTorch was used before"));
}

TEST_CASE("NVRTC's builtins are loaded from beside LibTorch" * doctest::skip(!HAS_CUDA_MODULE)) {
  const auto wheels = cuda_module_path().parent_path() / "troupe/libtorch/../nvidia/cu13/lib";
  if (!std::filesystem::exists(wheels)) return;  // a LibTorch from a zip holds them itself
  CHECK(in_a_process([&] {
          load_module(cuda_module_path());
          const auto builtins = std::filesystem::canonical(wheels) / "libnvrtc-builtins.so";
          return is_loaded(builtins.string()) ? "loaded" : "missing";
        }) == "loaded");
}

TEST_CASE("the module resolves every symbol with no GPU, and its errors reach us" *
          doctest::skip(!HAS_CUDA_MODULE)) {
  CHECK(in_a_process([] {
          setenv("CUDA_VISIBLE_DEVICES", "", 1);
          const auto module = load_module(cuda_module_path());
          if (module.open == nullptr) return module.problem;
          if (!is_loaded("libtorch_cuda.so")) return std::string("LibTorch has no CUDA kernels");
          delete module.open(0);
          return std::string("opened");
        }) == Contains("error: CUDA failed to open GPU 0: "));
}

}  // namespace
}  // namespace troupe::device
