#include "runtime/training/partition/whole_weights.hpp"

#include <algorithm>
#include <utility>

#include <ATen/ops/empty.h>

#include "messages/text.hpp"

namespace troupe::training {
namespace {

c10::Storage hollow_storage(std::size_t bytes, at::Device device) {
  return {c10::Storage::use_byte_size_t(), bytes, at::DataPtr(nullptr, device)};
}

}  // namespace

WholeWeights::WholeWeights(const std::vector<PartitionedParameter>& parameters,
                           const std::vector<Bucket>& buckets, at::Device device)
    : parameters_(parameters), buckets_(buckets), device_(device), memory_(buckets.size()) {
  for (const PartitionedParameter& parameter : parameters) {
    const at::Tensor& first = parameter.values.front();
    const Storages& own = storages_.emplace_back(
        Storages{hollow_storage(first.nbytes(), device), hollow_storage(first.nbytes(), device)});
    own.absent.unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(
        concat("the parameter ", quote(parameter.name),
               " is used outside its layer's forward(), and only there is it whole under "
               "cluster.partition = \"parameters\"; use it there, or set \"optimizer\""));
    for (const at::Tensor& value : parameter.values) {
      const at::Tensor dense = at::empty({0}, at::dtype(value.dtype()).device(device));
      dense.unsafeGetTensorImpl()->set_sizes_contiguous(value.sizes());
      dense.unsafeGetTensorImpl()->set_storage_keep_dtype(own.absent);
      value.set_data(dense);
    }
  }
}

void WholeWeights::place(std::size_t bucket, const at::Tensor& memory) {
  memory_[bucket] = memory;
  for (const auto& [parameter, elements] : buckets_[bucket].places) {
    void* first =
        static_cast<std::byte*>(memory.data_ptr()) + elements.begin * memory.element_size();
    // A script's parameters outlive this.
    storages_[parameter].present.set_data_ptr_noswap(
        c10::InefficientStdFunctionContext::makeDataPtr(
            first, [memory](void* /*data*/) {}, device_));
    for (const at::Tensor& value : parameters_[parameter].values)
      value.unsafeGetTensorImpl()->set_storage_keep_dtype(storages_[parameter].present);
  }
}

void WholeWeights::release(std::size_t bucket) {
  if (!std::exchange(memory_[bucket], {}).defined()) return;
  for (const auto& [parameter, elements] : buckets_[bucket].places) {
    storages_[parameter].present.set_data_ptr_noswap({nullptr, device_});
    for (const at::Tensor& value : parameters_[parameter].values)
      value.unsafeGetTensorImpl()->set_storage_keep_dtype(storages_[parameter].absent);
  }
}

std::optional<std::string> WholeWeights::find_replaced() const {
  for (std::size_t index = 0; index < parameters_.size(); ++index) {
    // Not `is_alias_of`, which reads the address of the data, and so throws for absent weights.
    const auto* own = parameters_[index].values.front().storage().unsafeGetStorageImpl();
    if (own != storages_[index].present.unsafeGetStorageImpl() &&
        own != storages_[index].absent.unsafeGetStorageImpl())
      return parameters_[index].name;
  }
  return std::nullopt;
}

bool WholeWeights::is_view_of_one(const at::Tensor& tensor) const {
  return tensor.has_storage() && std::ranges::any_of(storages_, [&](const Storages& own) {
           return own.present.is_alias_of(tensor.storage());
         });
}

}  // namespace troupe::training
