#pragma once

#include <cstdint>
#include <optional>

#include <ATen/core/Generator.h>
#include <c10/core/Device.h>

namespace troupe::models {

/// While it lives, what this thread would draw from LibTorch's default generator depends on `key`
/// alone. That keys the draws of code that takes no generator, such as `torch::nn::Dropout`.
///
/// On a CPU, other threads are not affected. A GPU's fused kernels take no generator, so there it
/// seeds the device's own, which all threads share.
class KeyedDraws {
 public:
  explicit KeyedDraws(std::uint64_t key, at::Device device = at::kCPU);
  KeyedDraws(const KeyedDraws&) = delete;
  KeyedDraws& operator=(const KeyedDraws&) = delete;
  ~KeyedDraws();

  /// Made only when asked for, because seeding costs more than a small layer.
  const at::Generator& cpu_generator();

 private:
  std::uint64_t key_;
  std::optional<at::Generator> generator_;
  KeyedDraws* outer_;
};

}  // namespace troupe::models
