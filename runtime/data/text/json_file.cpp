#include "runtime/data/text/json_file.hpp"

#include <utility>

#include "runtime/data/text/utf8.hpp"

namespace troupe::data {

JsonFile::JsonFile(std::filesystem::path path) : path_(std::move(path)) {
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

const Json& JsonFile::operator[](const std::string& key) const {
  static const Json absent;
  const Json::json_pointer pointer('/' + key);
  return root_.contains(pointer) ? root_.at(pointer) : absent;
}

std::int64_t JsonFile::size(const std::string& key, std::int64_t otherwise,
                            std::int64_t largest) const {
  const Json& value = (*this)[key];
  if (value.is_null()) return otherwise;
  if (value.is_number_integer() && value >= 1 && value <= largest) return value;
  throw error(key,
              concat("must be a whole number from 1 to ", largest, ", not ", quote(value.dump())));
}

void JsonFile::expect(const std::string& key, const Json& supported) const {
  const Json& value = (*this)[key];
  if (value.is_null() || value == supported) return;
  throw error(key, supported.is_null() ? "is not supported"
                                       : concat("is ", quote(value.dump()), ", but only ",
                                                supported.dump(), " is supported"));
}

InputError JsonFile::error(const std::string& key, const std::string& cause) const {
  return InputError{
      concat(printable(path_.string()), ": ", key.empty() ? "" : printable(key) + ": ", cause)};
}

}  // namespace troupe::data
