#pragma once

#include <optional>
#include <string_view>

#include "runtime/job/job.hpp"

namespace troupe::job {

/// The rules that span several keys. Throws `InputError`.
void validate(const Job& job);

/// Whether a table, a group or a role may be called so. Such names go into those of files.
bool is_plain_name(std::string_view name);
inline constexpr const char* not_a_plain_name =
    " is not a name of at most 64 letters, digits, '_' and '-'";

/// An entry of `cluster.device`.
struct DeviceName {
  enum class Kind { automatic, cpu, cuda };

  Kind kind = Kind::automatic;
  std::optional<int> ordinal;  ///< from "cuda:N"
};

std::optional<DeviceName> parse_device(std::string_view text);

/// Makes a job that infers one pass over its data, in order.
void settle_inference(Job& job, std::vector<std::string>& notices);

/// Throws `InputError` for keys that do not suit each other.
void validate_observing(const Job& job);

}  // namespace troupe::job
