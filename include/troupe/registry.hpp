#pragma once

#include <functional>
#include <memory>
#include <string>

#include <troupe/hook.hpp>
#include <troupe/settings.hpp>

namespace troupe {

struct DataSets;
class Loss;
class Model;

/// Gives your code the names by which a job file asks for it. A name of yours hides a built-in one.
/// Each function is called in every process that needs what it makes.
class Registry {
 public:
  using DescribeModel = std::function<void(Model&, const Settings&)>;
  using OpenData = std::function<DataSets(const Settings&)>;
  using MakeLoss = std::function<std::unique_ptr<Loss>(const Settings&)>;
  using MakeHook = std::function<StepHook(const Settings&)>;

  /// For `model.kind`.
  virtual void add_model(const std::string& name, DescribeModel describe) = 0;
  /// For `data.kind`.
  virtual void add_data(const std::string& name, OpenData open) = 0;
  /// For `train.loss`.
  virtual void add_loss(const std::string& name, MakeLoss make) = 0;
  /// For `train.hooks`.
  virtual void add_hook(const std::string& name, MakeHook make) = 0;

 protected:
  ~Registry() = default;
};

}  // namespace troupe
