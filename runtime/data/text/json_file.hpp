#pragma once

#include <filesystem>
#include <string>

#include <nlohmann/json.hpp>

#include "messages/errors.hpp"
#include "messages/text.hpp"

namespace troupe::data {

using Json = nlohmann::json;

/// One of the JSON files of a model folder. Every error is an `InputError` that names it.
class JsonFile {
 public:
  explicit JsonFile(std::filesystem::path path);

  const Json& root() const { return root_; }

  /// The value under a key such as "model/vocab". Null if there is none.
  const Json& operator[](const std::string& key) const;

  template <class Value>
  Value get(const std::string& key) const {
    if ((*this)[key].is_null()) throw error(key, "is missing");
    return as<Value>((*this)[key], key);
  }

  template <class Value>
  Value get_or(const std::string& key, Value otherwise) const {
    return (*this)[key].is_null() ? std::move(otherwise) : get<Value>(key);
  }

  /// Converts something that was found under `key`.
  template <class Value>
  Value as(const Json& value, const std::string& key) const {
    try {
      return value.get<Value>();
    } catch (const Json::exception&) {
      throw error(key, "has the wrong type: " + quote(value.dump()));
    }
  }

  /// A whole number from 1 to `largest`.
  std::int64_t size(const std::string& key, std::int64_t otherwise, std::int64_t largest) const;

  /// Refuses an option that is set to anything but `supported`.
  void expect(const std::string& key, const Json& supported) const;

  InputError error(const std::string& key, const std::string& cause) const;

 private:
  std::filesystem::path path_;
  Json root_;
};

}  // namespace troupe::data
