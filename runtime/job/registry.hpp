#pragma once

#include <initializer_list>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "runtime/job/job.hpp"
#include "runtime/job/suggest.hpp"

namespace troupe::job {

/// The things that a key of the job file can name: models, data sources, losses. A program adds
/// its own before it starts a node.
template <class Factory>
class Registry {
 public:
  Registry(std::string key, std::initializer_list<std::pair<const std::string, Factory>> built_in)
      : key_(std::move(key)), factories_(built_in) {}

  void add(const std::string& name, Factory factory) { factories_[name] = std::move(factory); }

  /// Throws `InputError`, which lists the known names and points at `key`, or at the registry's
  /// own.
  const Factory& find(const Job& job, const std::string& name, const std::string& key = "") const {
    if (const auto found = factories_.find(name); found != factories_.end()) return found->second;
    std::vector<std::string> known;
    known.reserve(factories_.size());
    for (const auto& entry : factories_) known.push_back(entry.first);
    throw job.error_at(key.empty() ? key_ : key, not_one_of(name, known));
  }

 private:
  std::string key_;
  std::map<std::string, Factory> factories_;
};

}  // namespace troupe::job
