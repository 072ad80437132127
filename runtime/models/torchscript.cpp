// A module that was saved from Python.

#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/serialization/import.h>

#include "messages/text.hpp"
#include "runtime/data/staging.hpp"
#include "runtime/models/built_in.hpp"
#include "runtime/models/keyed_draws.hpp"
#include "runtime/models/loss.hpp"
#include "runtime/models/module_variables.hpp"
#include "runtime/models/script_graphs.hpp"
#include "runtime/models/user_error.hpp"
#include "runtime/os/files.hpp"

namespace troupe::models {
namespace {

namespace jit = torch::jit;

jit::Module load_script(const job::Job& job) {
  const job::Path& path = job.model.path;
  const auto error = [&](const std::string& cause) {
    return job.error_at("model.path",
                        cause +
                            "; make one in Python with torch.jit.script(model).save(\"model.pt\"), "
                            "not with torch.save or torch.export");
  };
  if (path.empty()) throw error("is missing, and must name a TorchScript file");
  const std::string shown = printable(path.string());
  jit::Module module;
  try {
    os::open_input(path);
    module = jit::load(path, at::kCPU);
  } catch (const InputError& cause) {
    throw error(cause.what());
  } catch (const std::exception& cause) {
    std::string text = headline_of(cause);
    text.erase(0, text.find_first_not_of('\n'));
    // LibTorch's advice after the first sentence is about damaged checkpoints.
    text.resize(std::min({text.size(), text.find('\n'), text.find(". ")}));
    throw error(
        concat(shown, " is not a TorchScript file that LibTorch can load (", printable(text), ')'));
  }
  if (!module.find_method("forward")) throw error(shown + " holds a module with no forward");
  if (!module.type()->getForwardPreHooks().empty() || !module.type()->getForwardHooks().empty()) {
    throw job.error_at("model.path", shown +
                                         " has a forward hook or pre-hook on its outermost module, "
                                         "which would not run; move that code into forward");
  }
  return module;
}

/// A parameter or a buffer, and where its module keeps it.
struct ScriptTensor {
  ModuleTensor named;
  jit::ObjectPtr owner;
  std::size_t slot = 0;
};

/// In the order of `named_parameters`, in which a tied weight's first name comes first.
std::vector<ScriptTensor> tensors_of(const jit::Module& module, const std::string& name) {
  std::vector<ScriptTensor> tensors;
  for (const auto& [path, part] : module.named_modules()) {
    const c10::ClassType& type = *part.type();
    std::string prefix;
    for (const std::string& word : {name, path}) prefix += word.empty() ? "" : word + '.';
    for (std::size_t slot = 0; slot < type.numAttributes(); ++slot) {
      const c10::IValue& value = part._ivalue()->getSlot(slot);
      if (!value.isTensor() || !(type.is_parameter(slot) || type.is_buffer(slot))) continue;
      tensors.push_back(
          {{prefix + type.getAttributeName(slot), value.toTensor(), type.is_parameter(slot)},
           part._ivalue(),
           slot});
    }
  }
  return tensors;
}

/// Of a method of one of the module's children, or with no `child` of its own.
struct ScriptCall {
  std::string child;
  std::string method = "forward";  ///< a trace has one for each time that a child was called
  bool gives_tensor = false;

  jit::Module module_in(const jit::Module& whole) const {
    return child.empty() ? whole : whole.attr(child).toModule();
  }
  std::string name() const {
    if (child.empty()) return "module";
    return method == "forward" ? child : concat(child, '.', method);
  }
};

/// Empty unless the module is a Sequential that does nothing but pass a value from child to child.
/// A class that derives from it is known by its length, and may have a `forward` of its own.
std::vector<ScriptCall> chain_of(const jit::Module& module) {
  if (module.type()->name()->name() != "Sequential" && !module.find_method("__len__")) return {};
  const std::shared_ptr<jit::Graph> graph = module.get_method("forward").graph();
  if (graph->inputs().size() != 2) return {};
  const jit::Value* passed = graph->inputs()[1];
  std::vector<ScriptCall> calls;
  for (const jit::Node* node : graph->nodes()) {
    if (node->kind() == c10::prim::GetAttr && node->input() == graph->inputs()[0]) continue;
    if (node->kind() != c10::prim::CallMethod || node->inputs().size() != 2) return {};
    const jit::Value* child = node->input(0);
    if (child->node()->kind() != c10::prim::GetAttr || !child->type()->is_module()) return {};
    if (node->input(1) != passed) return {};
    passed = node->output();
    calls.push_back({child->node()->s(c10::attr::name), node->s(c10::attr::name),
                     passed->type()->kind() == c10::TypeKind::TensorType});
  }
  return graph->outputs().front() == passed ? calls : std::vector<ScriptCall>();
}

/// The calls that make up each layer. Children stay together where something other than a tensor
/// goes between them, and where they share a buffer, which only one stage can hold.
std::vector<std::vector<ScriptCall>> layers_of(const jit::Module& module,
                                               const ModuleCatalog& catalog) {
  const std::vector<ScriptCall> calls = chain_of(module);
  std::set<std::string> unreached;
  for (const ScriptTensor& own : tensors_of(module, "")) {
    unreached.insert(catalog.original_of(own.named.name));
  }
  std::map<std::string, std::size_t> first_users;
  std::vector<bool> joins_previous(calls.size());
  for (std::size_t index = 0; index < calls.size(); ++index) {
    joins_previous[index] = index > 0 && !calls[index - 1].gives_tensor;
    for (const ScriptTensor& own : tensors_of(calls[index].module_in(module), calls[index].child)) {
      unreached.erase(catalog.original_of(own.named.name));
      if (own.named.is_parameter) continue;
      const auto first = first_users.emplace(catalog.original_of(own.named.name), index).first;
      for (std::size_t later = first->second + 1; later <= index; ++later)
        joins_previous[later] = true;
    }
  }
  if (calls.empty() || !unreached.empty()) return {{ScriptCall()}};

  std::vector<std::vector<ScriptCall>> layers;
  for (std::size_t index = 0; index < calls.size(); ++index) {
    if (!joins_previous[index]) layers.emplace_back();
    layers.back().push_back(calls[index]);
  }
  return layers;
}

/// The name of the batch's tensor, by the argument of `forward` that gets it.
using Arguments = std::map<std::string, std::string>;

Arguments arguments_of(const job::Job& job, const jit::Module& module,
                       const data::IndexedSource& train) {
  const std::vector<c10::Argument>& all =
      module.get_method("forward").function().getSchema().arguments();
  const std::span<const c10::Argument> given(all.begin() + 1, all.end());  // after `self`
  const auto is_required = [](const c10::Argument& one) { return !one.default_value(); };
  const auto has_field = [&](const std::string& name) {
    return std::ranges::count(train.fields(), name, &data::Field::name) > 0;
  };
  const auto is_in_data = [&](const c10::Argument& one) { return has_field(one.name()); };
  if (given.empty()) throw job.error_at("model.path", "the module's forward takes no argument");
  const bool first_is_input =
      given.size() == 1 ||
      (std::ranges::none_of(given.subspan(1), is_required) && !is_in_data(given.front()));
  std::string input = "input";
  if (!has_field(input) && is_in_data(given.front())) input = given.front().name();
  if (!has_field(input) && has_field("keys")) input = "keys";

  Arguments arguments;
  for (const c10::Argument& argument : given) {
    const bool is_input = first_is_input && &argument == &given.front();
    if (!is_input && !is_required(argument) && !is_in_data(argument)) continue;
    if (!c10::TensorType::get()->isSubtypeOf(*argument.type())) {
      throw job.error_at("model.path", concat("the module's forward takes ", quote(argument.name()),
                                              " as ", printable(argument.type()->repr_str()),
                                              ", but a batch holds only tensors"));
    }
    try {
      arguments[argument.name()] = train.field(is_input ? input : argument.name()).name;
    } catch (const InputError& error) {
      throw job.error_at("model.path", concat("nothing to give the module's forward as ",
                                              quote(argument.name()), ": ", error.what()));
    }
  }
  return arguments;
}

/// A dictionary and a named tuple give their own names. The first tensor of a tuple or a list,
/// named or not, is `output`.
NamedTensors name_outputs(const c10::IValue& result) {
  if (result.isTensor()) return {{"output", result.toTensor()}};
  NamedTensors outputs;
  if (result.isGenericDict()) {
    for (const auto& entry : result.toGenericDict()) {
      if (!entry.key().isString() || !entry.value().isTensor()) continue;
      outputs[entry.key().toStringRef()] = entry.value().toTensor();
    }
  } else if (result.isTuple() || result.isList()) {
    const auto items =
        result.isList() ? result.toListRef() : result.toTupleRef().elements().asArrayRef();
    const auto schema = result.isList() ? nullptr : result.toTupleRef().type()->schema();
    for (std::size_t index = 0; index < items.size(); ++index) {
      if (!items[index].isTensor()) continue;
      if (outputs.empty()) outputs["output"] = items[index].toTensor();
      if (schema || index > 0) {
        outputs[schema ? schema->arguments()[index].name() : concat("output", index)] =
            items[index].toTensor();
      }
    }
  }
  if (outputs.empty()) throw std::invalid_argument("its forward returns no tensor");
  return outputs;
}

/// Hugging Face's models give their loss first if they get the targets, and call their scores
/// `logits`. A built-in loss needs those as `output`.
void find_scores(NamedTensors& outputs, bool got_targets) {
  const auto output = outputs.find("output");
  const bool is_loss = output != outputs.end() && output->second.dim() == 0 && got_targets;
  if (output != outputs.end() && !is_loss) return;
  for (const char* name : {"logits", "output1"}) {
    if (!outputs.contains(name)) continue;
    if (is_loss) outputs["loss"] = output->second;
    outputs["output"] = outputs.at(name);
    return;
  }
}

/// The interpreter's message is two tracebacks and then the cause. This is the cause, and the
/// innermost place.
std::string without_tracebacks(const std::string& message) {
  const std::size_t place = message.rfind("\n  File \"");
  const std::size_t marker = message.rfind("<--- HERE");
  const std::size_t kind = marker == message.npos ? marker : message.find("Error: ", marker);
  if (place == message.npos || kind == message.npos) return message;
  const auto line_at = [&](std::size_t start) {
    return message.substr(start, message.find('\n', start) - start);
  };
  return concat(line_at(kind + std::string_view("Error: ").size()), " (", line_at(place + 3), ')');
}

/// What all instances of a layer have in common.
struct Blueprint {
  jit::Module hollow;  ///< the whole module, with no values
  std::shared_ptr<ModuleCatalog> catalog;
  std::vector<ScriptCall> calls;
  Arguments arguments;        ///< empty unless it is the first layer
  bool gives_scores = false;  ///< to a built-in loss
};

class ScriptLayer : public Layer {
 public:
  ScriptLayer(State& state, const std::string& name, const Blueprint& blueprint)
      : what_("layer " + quote(name)),
        arguments_(blueprint.arguments),
        gives_scores_(blueprint.gives_scores) {
    ModuleTensors tensors;
    for (const ScriptCall& call : blueprint.calls) {
      // Given a device, it copies only the tensors that are elsewhere.
      const at::Device device = state.device();
      const jit::Module module =
          call.module_in(blueprint.hollow)
              .deepcopy(device.is_cpu() ? std::nullopt : std::optional(device));
      for (const jit::Module& part : module.modules()) {
        // A part in eval() within a whole that trains was put there on purpose.
        if (part.is_training() || !blueprint.hollow.is_training()) switched_.push_back(part);
      }
      jit::Method& method = methods_.emplace_back(module.get_method(call.method));
      if (data::takes_gpu_paths(device)) {
        method = {module._ivalue(), functions_.emplace_back(on_device(method, device)).get()};
      }
      for (ScriptTensor& own : tensors_of(module, call.child)) {
        tensors.push_back(own.named);
        if (!own.named.is_parameter) buffers_.push_back(std::move(own));
      }
    }
    binding_.emplace(state, blueprint.catalog, tensors);
    // A child need not call its argument as the Sequential does.
    if (!blueprint.calls.front().child.empty() && !arguments_.empty()) {
      only_input_ = std::exchange(arguments_, {}).begin()->second;
    }
  }

  NamedTensors forward(const NamedTensors& inputs, Context& context) override {
    binding_->refresh();
    if (std::exchange(is_training_, context.training) != context.training) {
      for (jit::Module& part : switched_) part.setattr("training", context.training);
    }
    // The optimiser would change the gradients' last bits after the first few calls.
    jit::setGraphExecutorOptimize(false);
    const KeyedDraws draws(context.key, context.device);
    return run_user_code(what_, [&] {
      NamedTensors outputs = name_outputs(call_methods(inputs));
      if (gives_scores_)
        find_scores(outputs, arguments_.contains("target") || arguments_.contains("labels"));
      take_back_buffers();
      return outputs;
    });
  }

 private:
  c10::IValue call_methods(const NamedTensors& inputs) {
    jit::Kwargs named;
    for (const auto& [argument, tensor] : arguments_) named[argument] = inputs.at(tensor);
    try {
      if (!named.empty()) return methods_.front()({}, named);
      c10::IValue value = inputs.at(only_input_);
      for (const jit::Method& method : methods_) value = method({std::move(value)});
      return value;
    } catch (const std::exception& error) {
      throw std::runtime_error(without_tracebacks(headline_of(error)));
    }
  }

  /// `self.mean = ...` puts another tensor in a buffer's place, which the trainer would not see.
  void take_back_buffers() const {
    for (const ScriptTensor& buffer : buffers_) {
      const at::Tensor now = buffer.owner->getSlot(buffer.slot).toTensor();
      if (now.is_same(buffer.named.tensor)) continue;
      buffer.owner->setSlot(buffer.slot, buffer.named.tensor);
      if (now.sizes() != buffer.named.tensor.sizes()) {
        throw std::invalid_argument("it changes the shape of " + quote(buffer.named.name));
      }
      buffer.named.tensor.variable_data().copy_(now.detach());
    }
  }

  std::string what_;
  Arguments arguments_;
  bool gives_scores_;
  std::string only_input_ = "output";
  std::vector<jit::Module> switched_;                      ///< between training and evaluation
  std::vector<std::unique_ptr<jit::Function>> functions_;  ///< of methods that are copies
  std::vector<jit::Method> methods_;
  std::vector<ScriptTensor> buffers_;
  std::optional<ModuleBinding> binding_;
  std::optional<bool> is_training_;
};

ModuleTensors all_tensors_of(const jit::Module& module) {
  ModuleTensors tensors;
  for (const ScriptTensor& own : tensors_of(module, "")) tensors.push_back(own.named);
  return tensors;
}

}  // namespace

Model make_torchscript(const job::Job& job, const data::IndexedSource& train) {
  if (!job.model.reinit.empty() && job.model.init.empty()) {
    throw job.error_at("model.reinit",
                       "a TorchScript file does not say how to draw its weights; "
                       "draw them in Python before you save it");
  }
  const jit::Module module = load_script(job);
  const Arguments arguments = arguments_of(job, module, train);
  const auto catalog = std::make_shared<ModuleCatalog>();
  const ModuleTensors tensors = all_tensors_of(module);
  if (std::ranges::none_of(tensors, &ModuleTensor::is_parameter)) {
    throw job.error_at("model.path",
                       "the module has no parameter; if it went through torch.jit.freeze or "
                       "optimize_for_inference, save it again without that");
  }
  catalog->add(tensors, [job] { return all_tensors_of(load_script(job)); });
  for (const ModuleTensor& own : tensors) hollow_out(own.tensor);

  Model model{.inputs = {}};
  if (const std::set<std::string> written = state_outside_buffers(module); !written.empty()) {
    model.notices.push_back(
        concat("the module's forward writes ", join(written),
               ". Only buffers are kept in step, so results will "
               "depend on the number of workers and on restarts; keep such state in a buffer, and "
               "set parameters before you save the module"));
  }
  model.variable_of = [catalog](const std::string& name) { return catalog->original_of(name); };
  for (const auto& entry : arguments) model.inputs.push_back(entry.second);
  const bool is_scored = has_built_in_loss(job) &&
                         std::ranges::count(train.fields(), "target", &data::Field::name) > 0;
  const std::vector<std::vector<ScriptCall>> layers = layers_of(module, *catalog);
  for (const std::vector<ScriptCall>& calls : layers) {
    const std::string name = calls.front().name();
    const Blueprint blueprint{module, catalog, calls,
                              model.layers.empty() ? arguments : Arguments(),
                              &calls == &layers.back() && is_scored};
    model.layers.push_back(recipe<ScriptLayer>(name, name, blueprint));
  }
  return model;
}

}  // namespace troupe::models
