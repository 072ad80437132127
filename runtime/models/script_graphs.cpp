#include "runtime/models/script_graphs.hpp"

#include <algorithm>

#include <torch/csrc/jit/passes/constant_propagation.h>
#include <torch/csrc/jit/passes/inliner.h>
#include <torch/csrc/jit/python/update_graph_executor_opt.h>
#include <torch/csrc/jit/runtime/graph_iterator.h>

#include "messages/text.hpp"

namespace troupe::models {
namespace {

namespace jit = torch::jit;

/// A trace keeps as constants the tensors that are not its module's, and the device that it was
/// made on. Single numbers stay on the CPU, where they serve any device and can be read without a
/// wait.
void move_constants(jit::Block& block, at::Device device) {
  for (jit::Node* node : block.nodes()) {
    for (jit::Block* inner : node->blocks()) move_constants(*inner, device);
    const bool is_constant = node->kind() == c10::prim::Constant;
    if (!is_constant && node->kind() != c10::aten::device) continue;
    const std::optional<c10::IValue> value =
        jit::toIValue(is_constant ? node->output() : node->input(0));
    const jit::WithInsertPoint here(node);
    const auto replace_by = [&](const c10::IValue& moved) {
      node->output()->replaceAllUsesWith(block.owningGraph()->insertConstant(moved));
    };
    if (value && value->isTensor() && value->toTensor().dim() > 0) {
      replace_by(value->toTensor().to(device));
    } else if (value && node->output()->type()->kind() == c10::TypeKind::DeviceObjType) {
      replace_by(device);
    }
  }
}

/// The attribute that a value is, or is a view or a part of. Null if it is none.
const jit::Node* attribute_behind(const jit::Value* value) {
  for (const jit::Node* node = value->node();; node = node->input(0)->node()) {
    if (node->kind() == c10::prim::GetAttr) return node;
    const c10::FunctionSchema* schema = node->maybeSchema();
    const bool is_view =
        schema && schema->returns().size() == 1 && schema->returns().front().alias_info();
    if (node->inputs().empty() || (!is_view && node->kind() != c10::prim::unchecked_cast))
      return nullptr;
  }
}

/// Of the attribute that a node gets or sets, with those of its modules.
std::string name_of_attribute(const jit::Node& node) {
  const jit::Node* owner = node.input(0)->node();
  return (owner->kind() == c10::prim::GetAttr ? name_of_attribute(*owner) + '.' : "") +
         node.s(c10::attr::name);
}

}  // namespace

std::unique_ptr<jit::Function> on_device(const jit::Method& method, at::Device device) {
  const std::shared_ptr<jit::Graph> graph = method.graph()->copy();
  jit::setGraphExecutorOptimize(false);
  jit::Inline(*graph);
  move_constants(*graph->block(), device);
  auto function = std::make_unique<jit::GraphFunction>(method.name(), graph, nullptr);
  function->setSchema(method.function().getSchema());
  return function;
}

std::set<std::string> state_outside_buffers(const jit::Module& module) {
  std::shared_ptr<jit::Graph> graph = module.get_method("forward").graph()->copy();
  jit::Inline(*graph);
  jit::ConstantPropagationImmutableTypes(graph);  // an embedding renormalises only if asked to
  std::set<std::string> read;
  std::set<std::string> written;
  const auto note = [](std::set<std::string>& names, const jit::Node* attribute) {
    const auto owner = attribute ? attribute->input(0)->type()->cast<c10::ClassType>() : nullptr;
    if (!owner || !owner->is_module() ||
        owner->is_buffer(owner->getAttributeSlot(attribute->s(c10::attr::name))))
      return;
    names.insert(quote(name_of_attribute(*attribute)));
  };
  jit::DepthFirstGraphNodeIterator nodes(graph);
  while (const jit::Node* node = nodes.next()) {
    if (node->kind() == c10::prim::GetAttr) note(read, node);
    if (node->kind() == c10::prim::SetAttr) note(written, node);
    const c10::FunctionSchema* schema = node->maybeSchema();
    for (std::size_t index = 0;
         schema && index < std::min(schema->arguments().size(), node->inputs().size()); ++index) {
      const c10::AliasInfo* alias = schema->arguments()[index].alias_info();
      if (alias && alias->isWrite()) note(written, attribute_behind(node->input(index)));
    }
  }
  std::erase_if(written, [&](const std::string& name) { return !read.contains(name); });
  return written;
}

}  // namespace troupe::models
