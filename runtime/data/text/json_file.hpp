#pragma once

#include <filesystem>
#include <string>
#include <utility>

#include <nlohmann/json.hpp>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/data/text/utf8.hpp"

namespace troupe::data {

using Json = nlohmann::json;

/// One of the JSON files of a model folder. Every error is an `InputError` that names it.
class JsonFile {
 public:
  explicit JsonFile(std::filesystem::path path) : path_(std::move(path)) {
    const std::string text = read_text(path_);
    try {
      root_ = Json::parse(text);
    } catch (const Json::parse_error& problem) {
      throw InputError(concat(printable(path_.string()), ':', place_in(text, problem.byte - 1),
                              ": is not valid JSON"));
    } catch (const Json::out_of_range&) {
      throw error("", "holds a number that is too large");
    }
    if (!root_.is_object()) throw error("", "must hold a JSON object");
  }

  const Json& root() const { return root_; }

  /// The value under a key such as "model/vocab". Null if there is none.
  const Json& operator[](const std::string& key) const {
    static const Json absent;
    const Json::json_pointer pointer('/' + key);
    return root_.contains(pointer) ? root_.at(pointer) : absent;
  }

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
  std::int64_t size(const std::string& key, std::int64_t otherwise, std::int64_t largest) const {
    const Json& value = (*this)[key];
    if (value.is_null()) return otherwise;
    if (value.is_number_integer() && value >= 1 && value <= largest) return value;
    throw error(
        key, concat("must be a whole number from 1 to ", largest, ", not ", quote(value.dump())));
  }

  /// Refuses an option that is set to anything but `supported`.
  void expect(const std::string& key, const Json& supported) const {
    const Json& value = (*this)[key];
    if (value.is_null() || value == supported) return;
    throw error(key, supported.is_null() ? "is not supported"
                                         : concat("is ", quote(value.dump()), ", but only ",
                                                  supported.dump(), " is supported"));
  }

  InputError error(const std::string& key, const std::string& cause) const {
    return InputError{
        concat(printable(path_.string()), ": ", key.empty() ? "" : printable(key) + ": ", cause)};
  }

 private:
  std::filesystem::path path_;
  Json root_;
};

}  // namespace troupe::data
