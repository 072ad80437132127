#include "runtime/models/state.hpp"

#include <algorithm>
#include <utility>

#include <ATen/ops/mul.h>
#include <ATen/ops/scalar_tensor.h>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/kernels/product.hpp"

namespace troupe::models {
namespace {

void check_blocks(const Variable& variable, const Sharding& sharding, int shards) {
  const std::int64_t length = variable.shape.at(sharding.axis);
  const std::int64_t block = sharding.block_length(length, shards);
  if (sharding.is_padded ? block * (shards - 1) < length : block * shards == length) return;
  throw InputError(concat(
      "cluster.shards: ", quote(variable.name), " has ", length, " entries along axis ",
      sharding.axis, sharding.sections > 1 ? concat(" in ", sharding.sections, " sections") : "",
      sharding.is_padded ? ", which leave none for the last of " : ", which do not divide among ",
      shards, " shards"));
}

}  // namespace

Initializer constant(double value) {
  return [=](at::Tensor& tensor, at::Generator& /*generator*/) { tensor.fill_(value); };
}

Initializer uniform(double bound) {
  return [=](at::Tensor& tensor, at::Generator& generator) {
    tensor.uniform_(-bound, bound, generator);
  };
}

Initializer normal(double deviation) {
  return [=](at::Tensor& tensor, at::Generator& generator) {
    tensor.normal_(0, deviation, generator);
  };
}

bool Parameter::begin_write() {
  if (!has_gradient && make_room) make_room();
  return std::exchange(has_gradient, true);
}

void Parameter::add_gradient(const at::Tensor& part) {
  if (begin_write()) {
    gradient.add_(part);
  } else {
    gradient.copy_(part);
  }
}

void Parameter::collect_gradient(double weight) {
  const at::Tensor fresh = std::move(value.mutable_grad());
  if (!fresh.defined()) return;
  const at::Tensor part = fresh.detach().to_dense().to(gradient.options());
  if (weight == 1) {
    add_gradient(part);
  } else if (begin_write()) {
    gradient.add_(part, weight);
  } else {
    at::mul_out(gradient, part, at::scalar_tensor(weight, gradient.scalar_type()));
  }
}

void Parameter::add_product_to_gradient(const at::Tensor& left, const at::Tensor& right) {
  if (left.scalar_type() != gradient.scalar_type() || left.size(0) != value.size(0)) {
    add_gradient(left.mm(right).narrow(0, 0, value.size(0)));
  } else {
    const kernels::Write write = begin_write() ? kernels::Write::add : kernels::Write::replace;
    kernels::multiply(gradient, left, right, write);
  }
}

Parameter& State::parameter(Variable declaration) {
  const std::size_t known = parameters_.size();
  Parameter& original = find_or_add(std::move(declaration));
  declared_.push_back(original.name);
  if (!layer_start_) return original;
  for (std::size_t index = *layer_start_; index < uses_.size(); ++index) {
    if (uses_[index].original == &original) return *uses_[index].parameter;
  }
  Parameter& own = parameters_.size() > known ? original : twins_.emplace_back(original);
  return *uses_.emplace_back(Use{&own, &original}).parameter;
}

Parameter& State::find_or_add(Variable declaration) {
  const auto tied = std::ranges::find(parameters_, declaration.name, &Parameter::name);
  if (tied != parameters_.end()) {
    if (tied->shape == declaration.shape) return *tied;
    throw InputError(concat("the model declares ", quote(tied->name), " with two shapes, [",
                            join(tied->shape), "] and [", join(declaration.shape), ']'));
  }
  if (declaration.type != at::kFloat) {
    throw InputError(concat("the model's parameter ", quote(declaration.name), " is not float32"));
  }
  if (declaration.sharding) check_blocks(declaration, *declaration.sharding, shards_);
  return parameters_.emplace_back(Parameter{std::move(declaration)});
}

Variable& State::buffer(Variable declaration) {
  return buffers_.emplace_back(std::move(declaration));
}

std::vector<Variable*> State::variables() {
  std::vector<Variable*> all;
  all.reserve(parameters_.size() + buffers_.size());
  for (Parameter& parameter : parameters_) all.push_back(&parameter);
  for (Variable& buffer : buffers_) all.push_back(&buffer);
  return all;
}

Shape State::local_shape(const Variable& variable) const {
  Shape shape = variable.shape;
  if (const auto& sharding = variable.sharding)
    shape[sharding->axis] = sharding->block_length(shape[sharding->axis], shards_);
  return shape;
}

}  // namespace troupe::models
