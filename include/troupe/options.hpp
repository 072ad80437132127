#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

namespace troupe {

/// A table of the job file that is left to your code, such as `[model.options]`.
///
/// `T` is `bool`, an integer, a floating-point type, `std::string`, `Options` for a table inside
/// this one, or a `std::vector` of one of those. A value that is missing or of another type throws
/// `std::invalid_argument`, which names the key.
class Options {
 public:
  template <class T>
  T get(std::string_view key) const {
    if (const Options* value = find(key)) return value->as<T>();
    throw std::invalid_argument(path_ + '.' + std::string(key) + " is missing");
  }

  template <class T>
  T get(std::string_view key, T fallback) const {
    const Options* value = find(key);
    return value ? value->as<T>() : std::move(fallback);
  }

  std::string get(std::string_view key, const char* fallback) const {
    return get<std::string>(key, fallback);
  }

  bool contains(std::string_view key) const { return find(key) != nullptr; }

  /// In alphabetical order.
  std::vector<std::string> keys() const {
    std::vector<std::string> names;
    names.reserve(parts_.size());
    for (const Options& part : parts_) names.push_back(part.key_);
    return names;
  }

 private:
  friend struct OptionsReader;

  // A table is a tree of these, in which a leaf is one value.
  struct Table {};
  struct List {};

  const Options* find(std::string_view key) const {
    for (const Options& part : parts_) {
      if (part.key_ == key) return &part;
    }
    return nullptr;
  }

  template <class Content>
  const Content& require(const char* kind) const {
    if (const auto* content = std::get_if<Content>(&content_)) return *content;
    throw std::invalid_argument(path_ + " must be " + kind);
  }

  template <class T>
  T as() const {
    if constexpr (std::is_same_v<T, bool>) {
      return require<bool>("true or false");
    } else if constexpr (std::is_integral_v<T>) {
      const auto number = require<std::int64_t>("an integer");
      if (!std::in_range<T>(number)) throw std::invalid_argument(path_ + " is out of range");
      return static_cast<T>(number);
    } else if constexpr (std::is_floating_point_v<T>) {
      const auto* whole = std::get_if<std::int64_t>(&content_);
      return whole ? static_cast<T>(*whole) : static_cast<T>(require<double>("a number"));
    } else if constexpr (std::is_same_v<T, std::string>) {
      return require<std::string>("a string");
    } else if constexpr (std::is_same_v<T, Options>) {
      require<Table>("a table");
      return *this;
    } else {
      using Item = typename T::value_type;
      // As elsewhere in a job file, a single value needs no list.
      if (!std::holds_alternative<List>(content_)) return T(1, as<Item>());
      T items;
      items.reserve(parts_.size());
      for (const Options& part : parts_) items.push_back(part.as<Item>());
      return items;
    }
  }

  std::string path_ = "options";  ///< in the job file, for messages
  std::string key_;
  std::variant<Table, List, bool, std::int64_t, double, std::string> content_;
  std::vector<Options> parts_;
};

}  // namespace troupe
