#pragma once

#include <ATen/autocast_mode.h>

namespace troupe::models {

/// The type in which products with `input` are computed: autocast's, if that is on.
inline at::ScalarType product_type(const at::Tensor& input) {
  const at::DeviceType device = input.device().type();
  const bool casts =
      at::autocast::is_autocast_available(device) && at::autocast::is_autocast_enabled(device);
  return casts ? at::autocast::get_autocast_dtype(device) : at::kFloat;
}

}  // namespace troupe::models
