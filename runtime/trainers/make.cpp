#include "runtime/trainers/make.hpp"

namespace troupe::trainers {

std::unique_ptr<engine::Trainer> make_trainer(const job::Job& job, const Premises& /*premises*/) {
  throw job.error_at("train.trainer", "is not supported by this version");
}

}  // namespace troupe::trainers
