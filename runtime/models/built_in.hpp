#pragma once

#include "runtime/models/model.hpp"

namespace troupe::models {

/// Linear and ReLU in turn, with the names of the matching `nn.Sequential`.
Model make_mlp(const job::Job& job, const data::IndexedSource& train);

/// torchvision's ResNet, with its names and initial distributions.
Model make_resnet(const job::Job& job, const data::IndexedSource& train);

/// GPT-2, with the names and initial distributions of `transformers`.
Model make_gpt2(const job::Job& job, const data::IndexedSource& train);
Model make_wide_deep(const job::Job& job, const data::IndexedSource& train);

/// The module in `model.path`, with the names of its `state_dict`.
Model make_torchscript(const job::Job& job, const data::IndexedSource& train);

}  // namespace troupe::models
