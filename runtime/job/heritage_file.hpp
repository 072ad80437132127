#pragma once

namespace troupe::job {

/// The companion of a model that holds its `data::Heritage`.
inline constexpr const char* heritage_file = "training_set.json";

}  // namespace troupe::job
