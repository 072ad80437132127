// The two parsers that give tensors: IDX and safetensors.

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/checkpoint/safetensors.hpp"
#include "runtime/checkpoint/tensor_file.hpp"
#include "runtime/data/idx_file.hpp"
#include "tests/parsers/harness.hpp"

namespace troupe::tests {
namespace {

/// A tensor as the format stores it, but little-endian.
struct Array {
  at::ScalarType type;
  std::vector<std::int64_t> shape;
  std::string bytes;
};

Array draw_array(Dice& dice, at::ScalarType type, std::size_t dimensions) {
  std::vector<std::int64_t> shape(dimensions);
  for (std::int64_t& extent : shape) extent = dice.among({1, 1, 2, 2, 3, 3, 0});
  const std::size_t bytes =
      std::accumulate(shape.begin(), shape.end(), at::elementSize(type), std::multiplies{});
  return {type, shape, dice.bytes(bytes)};
}

std::string describe(const Array& array) {
  return concat(array.type, '[', join(array.shape), ']', array.bytes, '\n');
}

std::string describe(const at::Tensor& tensor) {
  const auto* data = static_cast<const char*>(tensor.const_data_ptr());
  ensure(tensor.is_contiguous(), "a tensor that was read is contiguous");
  ensure(reinterpret_cast<std::uintptr_t>(data) % tensor.itemsize() == 0, "it is aligned");
  return describe(
      Array{tensor.scalar_type(), tensor.sizes().vec(), {data, data + tensor.nbytes()}});
}

Sample draw_idx(Dice& dice) {
  const auto [code, type] = dice.among<std::pair<char, at::ScalarType>>({{0x08, at::kByte},
                                                                         {0x09, at::kChar},
                                                                         {0x0b, at::kShort},
                                                                         {0x0c, at::kInt},
                                                                         {0x0d, at::kFloat},
                                                                         {0x0e, at::kDouble}});
  const Array array = draw_array(dice, type, 1 + dice.below(4));
  std::string file = {0, 0, code, static_cast<char>(array.shape.size())};
  for (const std::int64_t extent : array.shape) file += {0, 0, 0, static_cast<char>(extent)};
  for (std::size_t at = 0; at < array.bytes.size(); at += at::elementSize(type)) {
    const std::string value = array.bytes.substr(at, at::elementSize(type));
    file.append(value.rbegin(), value.rend());
  }
  return {file, describe(array)};
}

std::string read_idx(std::string_view file) {
  return describe(data::read_idx(scratch_file("array.idx", file)));
}

/// As any program might write it: in any order, and with no care for alignment.
Sample draw_safetensors(Dice& dice) {
  std::vector<std::string> entries;
  if (dice.one_in(2)) entries.emplace_back(R"("__metadata__":{"troupe_format":"1","a":"[{\""})");
  std::map<std::string, Array> arrays;
  std::string data;
  for (std::size_t left = dice.below(5); left > 0; --left) {
    const auto [dtype, type] =
        dice.among<std::pair<const char*, at::ScalarType>>({{"BOOL", at::kBool},
                                                            {"U8", at::kByte},
                                                            {"I8", at::kChar},
                                                            {"U16", at::kUInt16},
                                                            {"I16", at::kShort},
                                                            {"F16", at::kHalf},
                                                            {"BF16", at::kBFloat16},
                                                            {"U32", at::kUInt32},
                                                            {"I32", at::kInt},
                                                            {"F32", at::kFloat},
                                                            {"U64", at::kUInt64},
                                                            {"I64", at::kLong},
                                                            {"F64", at::kDouble}});
    const std::string name = concat(dice.among({"", "model/0.weight", "größe", "[{,"}), left);
    const Array& array = arrays[name] = draw_array(dice, type, dice.below(4));
    entries.push_back(concat('"', name, R"(":{"dtype":")", dtype, R"(","shape":[)",
                             join(array.shape), R"(],"data_offsets":[)", data.size(), ',',
                             data.size() + array.bytes.size(), "]}"));
    data += array.bytes;
  }
  if (dice.one_in(2)) std::ranges::reverse(entries);
  Sample sample{concat('{', join(entries), '}', std::string(dice.below(8), ' '), '\n', data)};
  for (const auto& [name, array] : arrays) sample.meaning += name + describe(array);
  return sample;
}

/// The first line is the header, and the rest is the data.
std::string pack_safetensors(std::string_view contents) {
  const std::uint64_t length = std::min(contents.find('\n'), contents.size());
  std::string file(reinterpret_cast<const char*>(&length), sizeof length);
  return file.append(contents).erase(sizeof length + length, 1);
}

std::string read_safetensors(std::string_view file) {
  const os::Path path = scratch_file("tensors.safetensors", file);
  // From the heap too, as AddressSanitizer does not see where a mapped file ends.
  const std::vector<char> copy(file.begin(), file.end());
  std::size_t held = 0;
  for (const auto& entry : checkpoint::parse_safetensors(std::as_bytes(std::span(copy)), path)) {
    const std::span bytes = entry.second.bytes;
    held += std::vector(bytes.begin(), bytes.end()).size();
  }
  ensure(held < file.size(), "tensors hold no more than their file");

  std::string meaning;
  for (const auto& [name, tensor] : checkpoint::read_tensors(path)) {
    meaning += name + describe(tensor);
  }
  return meaning;
}

}  // namespace

const Parser idx_parser{draw_idx, gzip, read_idx};
const Parser safetensors_parser{draw_safetensors, pack_safetensors, read_safetensors};

}  // namespace troupe::tests
