#pragma once

#include <c10/core/Device.h>

#include "apps/bench/member.hpp"

namespace troupe::bench {

/// Where the tensors for a member's groups live.
inline c10::Device tensor_device(const Member& member) {
  if (member.device().kind() == device::Kind::cpu) return c10::kCPU;
  return {c10::kCUDA, static_cast<c10::DeviceIndex>(member.device().index())};
}

}  // namespace troupe::bench
