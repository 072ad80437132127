#pragma once

#include "runtime/training/trainers/learner.hpp"

namespace troupe::training {

/// For one thread of the first stage. Null if the model is not split.
Route make_route(const TableContext& context, net::Gateway& gateway);

/// The tensors that the job's `key` names, or all if it names none. Throws `InputError`.
NamedTensors named_by(const job::Job& job, const std::string& key,
                      const std::vector<std::string>& names, const NamedTensors& tensors);

}  // namespace troupe::training
