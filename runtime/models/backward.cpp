#include "runtime/models/backward.hpp"

#include <torch/csrc/autograd/autograd.h>

#include "runtime/models/user_error.hpp"

namespace troupe::models {

void backward(const job::Job& job, const std::vector<at::Tensor>& roots,
              const std::vector<at::Tensor>& gradients) {
  if (roots.empty()) return;
  const auto run = [&] { torch::autograd::backward(roots, gradients); };
  for (const char* kind : {"mlp", "resnet", "gpt2", "wide_deep"}) {
    if (job.model.kind == kind) return run();
  }
  run_user_code("the backward pass", run);
}

}  // namespace troupe::models
