#pragma once

#include <optional>
#include <string_view>

#include "runtime/job/job.hpp"

namespace troupe::job {

/// The rules that span several keys. Throws `InputError`.
void validate(const Job& job);

/// An entry of `cluster.device`.
struct DeviceName {
  enum class Kind { automatic, cpu, cuda };

  Kind kind = Kind::automatic;
  std::optional<int> ordinal;  ///< from "cuda:N"
};

std::optional<DeviceName> parse_device(std::string_view text);

}  // namespace troupe::job
