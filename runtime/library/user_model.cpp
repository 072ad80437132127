#include <algorithm>
#include <utility>

#include <troupe/model.hpp>

#include "runtime/job/validate.hpp"
#include "runtime/library/adapters.hpp"
#include "runtime/library/layer_shards.hpp"
#include "runtime/library/settings.hpp"
#include "runtime/models/keyed_draws.hpp"
#include "runtime/models/module_variables.hpp"
#include "runtime/plan/random.hpp"

namespace troupe::library {
namespace {

using models::ModuleCatalog;
using models::ModuleTensors;

std::vector<ShardedModule*> sharded_modules_in(const Layer& layer) {
  std::vector<ShardedModule*> found;
  for (const auto& module : layer.module->modules()) {
    if (auto* sharded = dynamic_cast<ShardedModule*>(module.get())) found.push_back(sharded);
  }
  return found;
}

/// Makes a layer's module, with the same initial values every time and everywhere.
struct Maker {
  std::string name;
  std::shared_ptr<const Settings> settings;
  std::function<Layer()> make;

  std::string what() const { return "layer " + quote(name); }

  Layer operator()() const {
    const models::KeyedDraws draws(plan::parameter_key(settings->seed, name));
    // A parameter made in a pass without gradients must not look frozen.
    const c10::AutoGradMode as_usual(true);
    Layer layer = models::run_user_code(what(), make);
    if (!layer.module) throw models::UserError(what() + " has no module");
    return layer;
  }

  ModuleTensors tensors_of(const Layer& layer) const {
    const std::string prefix = name.empty() ? "" : name + '.';
    ModuleTensors tensors;
    std::map<const c10::TensorImpl*, Sharding> shardings;
    for (const ShardedModule* module : sharded_modules_in(layer)) {
      for (const auto& [own_name, sharding] : module->shardings())
        shardings[module->named_parameters(/*recurse=*/false)[own_name].unsafeGetTensorImpl()] =
            sharding;
    }
    for (const auto& item : layer.module->named_parameters()) {
      tensors.push_back({prefix + item.key(), item.value(), true});
      if (const auto found = shardings.find(item.value().unsafeGetTensorImpl());
          found != shardings.end())
        tensors.back().sharding = found->second;
    }
    for (const auto& item : layer.module->named_buffers()) {
      tensors.push_back({prefix + item.key(), item.value(), false});
    }
    return tensors;
  }
};

class UserLayer : public models::Layer {
 public:
  UserLayer(models::State& state, const Maker& maker, const std::shared_ptr<ModuleCatalog>& catalog)
      : what_(maker.what()),
        settings_(maker.settings),
        layer_(maker()),
        binding_(state, catalog, checked_tensors(maker, *catalog)) {
    for (ShardedModule* module : sharded_modules_in(layer_)) module->set_shards(shards_);
  }

  NamedTensors forward(const NamedTensors& inputs, models::Context& context) override {
    binding_.refresh();
    shards_.group = context.shards;
    const models::KeyedDraws draws(context.key, context.device);
    const auto taken = layer_.forward ? inputs.end() : main_tensor_of(inputs);
    return models::run_user_code(what_, [&] {
      if (std::exchange(is_training_, context.training) != context.training) {
        layer_.module->train(context.training);
      }
      if (layer_.forward) return layer_.forward(inputs);
      NamedTensors outputs = inputs;
      outputs.erase(taken->first);
      outputs["output"] = layer_.transform(taken->second);
      return outputs;
    });
  }

 private:
  /// A module that is handed out twice shows here, as its first binding has hollowed it out.
  ModuleTensors checked_tensors(const Maker& maker, const ModuleCatalog& catalog) const {
    ModuleTensors tensors = maker.tensors_of(layer_);
    for (const models::ModuleTensor& own : tensors) {
      if (catalog.lists(own)) continue;
      throw InputError(concat(
          what_, " must make a new module, with the same shapes, each time: ", quote(own.name),
          " is shared or has changed; to share a weight "
          "between layers, use Model::tie"));
    }
    return tensors;
  }

  NamedTensors::const_iterator main_tensor_of(const NamedTensors& inputs) const {
    for (const char* name : {"output", "input"}) {
      if (const auto found = inputs.find(name); found != inputs.end()) return found;
    }
    if (inputs.size() == 1) return inputs.begin();
    std::vector<std::string> names;
    for (const auto& entry : inputs) names.push_back(quote(entry.first));
    throw models::UserError(concat(what_, " takes one tensor, but gets ", inputs.size(), " (",
                                   join(names), ") of which none is 'output' or 'input'"));
  }

  std::string what_;
  std::shared_ptr<const Settings> settings_;
  LayerShards shards_;
  troupe::Layer layer_;
  models::ModuleBinding binding_;
  std::optional<bool> is_training_;
};

class Description final : public Model {
 public:
  Description(const job::Job& job, const data::IndexedSource& train) : job_(job), train_(train) {
    model_.variable_of = [catalog = catalog_](const std::string& name) {
      return catalog->original_of(name);
    };
  }
  virtual ~Description() = default;

  models::Model fill(const Registry::DescribeModel& describe) {
    describe(*this, *settings_);
    if (model_.layers.empty()) throw InputError("it has no layer");
    return model_;
  }

  void add(const std::string& name, std::function<Layer()> make) override {
    if (std::ranges::count(model_.layers, name, &models::LayerRecipe::name) > 0) {
      throw InputError("two layers are named " + quote(name));
    }
    const Maker maker{name, settings_, std::move(make)};
    const auto tensors = [maker] { return maker.tensors_of(maker()); };
    catalog_->add(tensors(), tensors);
    model_.layers.push_back(models::recipe<UserLayer>(name, maker, catalog_));
  }

  void tie(const std::string& name, const std::string& original) override {
    catalog_->tie(name, original);
  }

  void set_inputs(std::vector<std::string> names) override { model_.inputs = std::move(names); }

  LookupShape look_up(const std::string& table, std::int64_t width,
                      const std::string& keys) override {
    constexpr std::int64_t widest_row = 4096;
    if (!job::is_plain_name(table))
      throw InputError("table " + quote(table) + job::not_a_plain_name);
    if (width < 1 || width > widest_row) {
      throw InputError(concat("table ", quote(table), " must have a width from 1 to ", widest_row,
                              ", not ", width));
    }
    if (std::ranges::count(model_.lookups, table, &models::Lookup::table) > 0) {
      throw InputError(concat("table ", quote(table), " is looked up twice"));
    }
    const data::Field& field = train_.field(keys);
    if (field.type != at::kLong)
      throw InputError(concat("the keys in ", quote(keys), " must be int64"));
    const models::Lookup& lookup = model_.lookups.emplace_back(models::Lookup{table, width, keys});
    return {std::ssize(models::slots_in(field)), models::features_of(job_, lookup)};
  }

  std::vector<std::int64_t> shape_of(const std::string& name) const override {
    return train_.field(name).shape;
  }

 private:
  const job::Job& job_;
  const data::IndexedSource& train_;
  const std::shared_ptr<const Settings> settings_ = settings_of(job_);
  const std::shared_ptr<ModuleCatalog> catalog_ = std::make_shared<ModuleCatalog>();
  models::Model model_;
};

}  // namespace

models::ModelFactory adapt_model(std::string name, Registry::DescribeModel describe) {
  return [name = std::move(name), describe = std::move(describe)](
             const job::Job& job, const data::IndexedSource& train) {
    return set_up(job, "model.kind", name, [&] { return Description(job, train).fill(describe); });
  };
}

}  // namespace troupe::library
