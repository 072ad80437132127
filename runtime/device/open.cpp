#include "runtime/device/open.hpp"

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/device/module.hpp"

namespace troupe::device {
namespace {

struct Gpus {
  DriverReport driver = probe_driver();
  Module module = driver.gpus.empty() ? Module{} : load_module(cuda_module_path());
};

// The driver reads its environment once, so its answer holds for the life of the process.
const Gpus& gpus() {
  static const Gpus found;
  return found;
}

}  // namespace

std::vector<Gpu> usable_gpus() {
  return gpus().module.open == nullptr ? std::vector<Gpu>() : gpus().driver.gpus;
}

void load_cuda_early() {
  if (has_driver()) load_module(cuda_module_path());
}

std::string why_gpus_are_unusable() { return gpus().module.problem; }

std::unique_ptr<Device> open_gpu(int index) {
  const auto refuse = [index](const std::string& reason) {
    return InputError(concat("cannot use GPU ", index, ": ", reason));
  };
  const auto& [driver, module] = gpus();
  if (driver.gpus.empty()) throw refuse(driver.problem);
  if (module.open == nullptr) throw refuse(module.problem);
  if (index < 0 || index >= std::ssize(driver.gpus)) {
    throw refuse("this process sees " + counted(std::ssize(driver.gpus), "GPU"));
  }
  return std::unique_ptr<Device>(module.open(index));
}

}  // namespace troupe::device
