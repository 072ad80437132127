#include <utility>

#include <troupe/program.hpp>

#include "runtime/library/adapters.hpp"
#include "runtime/library/user_code.hpp"

namespace troupe {
namespace {

class RuntimeRegistry final : public Registry {
 public:
  virtual ~RuntimeRegistry() = default;

  void add_model(const std::string& name, DescribeModel describe) override {
    models::model_registry().add(name, library::adapt_model(name, std::move(describe)));
  }

  void add_data(const std::string& name, OpenData open) override {
    data::source_registry().add(name, library::adapt_data(name, std::move(open)));
  }

  void add_loss(const std::string& name, MakeLoss make) override {
    models::loss_registry().add(name, library::adapt_loss(name, std::move(make)));
  }

  void add_hook(const std::string& name, MakeHook make) override {
    library::hook_registry().add(name, std::move(make));
  }
};

}  // namespace

Registry& registry() {
  static RuntimeRegistry only;
  return only;
}

}  // namespace troupe
