#include <algorithm>
#include <utility>

#include <troupe/data.hpp>

#include "runtime/library/adapters.hpp"
#include "runtime/library/settings.hpp"
#include "runtime/models/keyed_draws.hpp"
#include "runtime/plan/random.hpp"

namespace troupe::library {
namespace {

enum class Use { training, test };

std::string form_of(at::ScalarType type, at::IntArrayRef shape) {
  return concat(type, " [", join(shape), ']');
}

class UserSource : public data::IndexedSource {
 public:
  UserSource(std::shared_ptr<const DataSet> set, std::shared_ptr<const Settings> settings,
             const std::string& name, Use use)
      : what_(concat(use == Use::test ? "the test set of " : "the training set of ", quote(name))),
        settings_(std::move(settings)),
        set_(std::move(set)),
        size_(set_->size()),
        use_(use),
        seed_(plan::parameter_key(settings_->seed, use == Use::test ? "data.test" : "data.train")) {
    if (size_ <= 0) throw InputError(what_ + " holds no samples");
    for (const auto& [field, tensor] : sample(0, 0)) {
      if (!tensor.defined()) throw InputError(concat(quote(field), " of ", what_, " is undefined"));
      fields_.push_back({field, tensor.scalar_type(), tensor.sizes().vec(), what_});
    }
    if (fields_.empty()) throw InputError(concat("sample 0 of ", what_, " holds no tensor"));
  }

  std::int64_t size() const override { return size_; }
  const std::vector<data::Field>& fields() const override { return fields_; }

  void read(std::span<const std::int64_t> indices, const NamedTensors& batch) const override {
    read_in_epoch(0, indices, batch);
  }

  void read_in_epoch(std::int64_t epoch, std::span<const std::int64_t> indices,
                     const NamedTensors& batch) const override {
    for (std::size_t row = 0; row < indices.size(); ++row) {
      const NamedTensors tensors = sample(use_ == Use::test ? 0 : epoch, indices[row]);
      for (const data::Field& field : fields_) {
        const auto rows = batch.find(field.name);
        if (rows == batch.end()) continue;
        const at::Tensor values = fitting(tensors, field, indices[row]);
        // A view of the row and a copy into it would cost more than a small sample does.
        std::copy_n(static_cast<const std::byte*>(values.const_data_ptr()), values.nbytes(),
                    static_cast<std::byte*>(rows->second.data_ptr()) + row * values.nbytes());
      }
    }
  }

 private:
  NamedTensors sample(std::int64_t epoch, std::int64_t index) const {
    const models::KeyedDraws draws(plan::layer_key(seed_, epoch, index, 0));
    try {
      return models::run_user_code(what_, [&] { return set_->sample(index); });
    } catch (const models::UserError& error) {
      throw models::UserError(concat("sample ", index, " of ", error.what()));
    }
  }

  at::Tensor fitting(const NamedTensors& tensors, const data::Field& field,
                     std::int64_t index) const {
    const auto found = tensors.find(field.name);
    const at::Tensor values = found == tensors.end() ? at::Tensor() : found->second;
    if (values.defined() && values.scalar_type() == field.type && values.sizes() == field.shape) {
      return values.cpu().contiguous();
    }
    throw models::UserError(concat(
        quote(field.name), " is ",
        values.defined() ? form_of(values.scalar_type(), values.sizes()) : "missing", " in sample ",
        index, " of ", what_, ", but ", form_of(field.type, field.shape), " in sample 0"));
  }

  std::string what_;
  std::shared_ptr<const Settings> settings_;
  std::shared_ptr<const DataSet> set_;
  std::int64_t size_;
  Use use_;
  std::uint64_t seed_;
  std::vector<data::Field> fields_;
};

data::Sources open_user_data(const job::Job& job, const std::string& name,
                             const Registry::OpenData& open) {
  const auto settings = settings_of(job);
  // Each process opens the data for itself, and all must draw the same.
  const models::KeyedDraws draws(plan::parameter_key(job.seed, "data"));
  const DataSets sets = open(*settings);
  if (!sets.train) throw InputError("it gives no training set");
  data::Sources sources{std::make_shared<UserSource>(sets.train, settings, name, Use::training)};
  if (sets.test) sources.test = std::make_shared<UserSource>(sets.test, settings, name, Use::test);
  return sources;
}

}  // namespace

data::SourceFactory adapt_data(std::string name, Registry::OpenData open) {
  return [name = std::move(name), open = std::move(open)](const job::Job& job) {
    return set_up(job, "data.kind", name, [&] { return open_user_data(job, name, open); });
  };
}

}  // namespace troupe::library
