#pragma once

// What the user has registered under a name, in the runtime's own terms.

#include <troupe/registry.hpp>

#include "runtime/models/loss.hpp"
#include "runtime/models/model.hpp"

namespace troupe::library {

models::ModelFactory adapt_model(std::string name, Registry::DescribeModel describe);
data::SourceFactory adapt_data(std::string name, Registry::OpenData open);
models::LossFactory adapt_loss(std::string name, Registry::MakeLoss make);

}  // namespace troupe::library
