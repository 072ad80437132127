#include "runtime/library/settings.hpp"

#include <toml++/toml.h>

namespace troupe {

struct OptionsReader {
  static Options read(const toml::node& node, const std::string& path, const std::string& key) {
    Options options;
    options.path_ = path;
    options.key_ = key;
    node.visit([&](const auto& value) {
      using Value = decltype(value);
      if constexpr (toml::is_table<Value>) {
        for (const auto& [name, part] : value) {
          options.parts_.push_back(read(part, concat(path, '.', name.str()), std::string(name)));
        }
      } else if constexpr (toml::is_array<Value>) {
        options.content_ = Options::List();
        for (const toml::node& part : value) {
          options.parts_.push_back(read(part, concat(path, '[', options.parts_.size(), ']'), ""));
        }
      } else if constexpr (toml::is_date<Value> || toml::is_time<Value> ||
                           toml::is_date_time<Value>) {
        options.content_ = concat(value);
      } else {
        options.content_ = value.get();
      }
    });
    return options;
  }
};

std::shared_ptr<const Settings> library::settings_of(const job::Job& job) {
  return std::make_shared<Settings>(Settings{
      .seed = job.seed,
      .model_options = OptionsReader::read(toml::parse(job.model.options), "model.options", ""),
      .data_options = OptionsReader::read(toml::parse(job.data.options), "data.options", ""),
      .train_files = job.data.train,
      .test_files = job.data.test,
      .output = job.output});
}

}  // namespace troupe
