#include "runtime/models/keyed_draws.hpp"

#include <mutex>
#include <utility>

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

namespace troupe::models {
namespace {

/// Every call of an operator passes this key, and only those that make a tensor have a kernel for
/// it. They leave their draws to the others.
constexpr c10::DispatchKey on_every_call = c10::DispatchKey::BackendSelect;

thread_local KeyedDraws* innermost = nullptr;

/// Counted from the end, where 1 is the last argument; 0 if it takes none.
std::size_t place_of_generator(const c10::FunctionSchema& schema) {
  const auto index = schema.argumentIndexWithName("generator");
  return index ? schema.arguments().size() - *index : 0;
}

void supply_generator(const c10::OperatorHandle& operation, c10::DispatchKeySet keys,
                      torch::jit::Stack* stack) {
  if (innermost && keys.highestBackendKey() == c10::BackendComponent::CPUBit) {
    c10::IValue& generator = (*stack)[stack->size() - place_of_generator(operation.schema())];
    if (generator.isNone()) generator = innermost->cpu_generator();
  }
  operation.redispatchBoxed(
      keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, on_every_call), stack);
}

torch::Library intercept_random_operators() {
  torch::Library library(torch::Library::IMPL, "aten", on_every_call, __FILE__, __LINE__);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    const auto operation = dispatcher.findSchema(name);
    if (name.getNamespace() != "aten" || !operation) continue;
    if (place_of_generator(operation->schema()) == 0) continue;
    if (operation->hasKernelForDispatchKey(on_every_call)) continue;
    library.impl(c10::toString(name).c_str(),
                 torch::CppFunction::makeFromBoxedFunction<supply_generator>());
  }
  return library;
}

}  // namespace

KeyedDraws::KeyedDraws(std::uint64_t key, at::Device device) : key_(key) {
  static const torch::Library interception = intercept_random_operators();
  if (device.is_cuda()) {
    at::Generator shared = at::globalContext().defaultGenerator(device);
    const std::lock_guard lock(shared.mutex());
    shared.set_current_seed(key);
  }
  outer_ = std::exchange(innermost, this);
}

KeyedDraws::~KeyedDraws() { innermost = outer_; }

const at::Generator& KeyedDraws::cpu_generator() {
  if (!generator_) generator_ = at::detail::createCPUGenerator(key_);
  return *generator_;
}

}  // namespace troupe::models
