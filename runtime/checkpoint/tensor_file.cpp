#include "runtime/checkpoint/tensor_file.hpp"

#include <algorithm>
#include <cstring>
#include <memory>
#include <string_view>

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include "messages/errors.hpp"
#include "runtime/checkpoint/safetensors.hpp"

namespace troupe::checkpoint {
namespace {

struct TypeName {
  std::string_view name;
  at::ScalarType type;
};

constexpr TypeName type_names[] = {
    {"BOOL", at::kBool},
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
    {"F64", at::kDouble},
    {"F8_E4M3", at::kFloat8_e4m3fn},
    {"F8_E5M2", at::kFloat8_e5m2},
    {"F8_E8M0", at::kFloat8_e8m0fnu},
    {"F8_E4M3FNUZ", at::kFloat8_e4m3fnuz},
    {"F8_E5M2FNUZ", at::kFloat8_e5m2fnuz},
};

template <class Value, class Field>
const TypeName& find_type(const Value& value, Field field) {
  const auto* found = std::ranges::find(type_names, value, field);
  ensure(found != std::end(type_names), "a stored tensor has one of the format's types");
  return *found;
}

}  // namespace

// A view, or a copy where the file leaves the tensor unaligned.
at::Tensor tensor_in(const std::shared_ptr<SafetensorsFile>& file, const RawTensor& raw) {
  const at::ScalarType type = find_type(raw.dtype, &TypeName::name).type;
  if (raw.bytes.empty()) return at::empty(raw.shape, type);
  auto* data = const_cast<std::byte*>(raw.bytes.data());
  if (reinterpret_cast<std::uintptr_t>(data) % at::elementSize(type) == 0) {
    return at::from_blob(
        data, raw.shape,
        [file, bytes = raw.bytes](void* /*data*/) { os::drop_mapped_pages(bytes); }, type);
  }
  at::Tensor copy = at::empty(raw.shape, type);
  std::memcpy(copy.data_ptr(), data, raw.bytes.size());
  return copy;
}

RawTensor raw_tensor_of(const at::Tensor& tensor) {
  RawTensor raw{std::string(find_type(tensor.scalar_type(), &TypeName::type).name),
                tensor.sizes().vec()};
  if (tensor.is_cpu() && tensor.is_contiguous())
    raw.bytes = {static_cast<const std::byte*>(tensor.const_data_ptr()), tensor.nbytes()};
  return raw;
}

TensorMap read_tensors(const std::filesystem::path& path) {
  const auto file = std::make_shared<SafetensorsFile>(path);
  TensorMap tensors;
  for (const auto& [name, raw] : file->tensors()) tensors[name] = tensor_in(file, raw);
  return tensors;
}

at::Tensor read_tensor(const std::filesystem::path& path, const std::string& name) {
  const auto file = std::make_shared<SafetensorsFile>(path);
  return tensor_in(file, file->tensors().at(name));
}

Checksum write_tensors(const std::filesystem::path& path, const TensorMap& tensors) {
  RawTensors raw;
  std::vector<at::Tensor> on_host;
  for (const auto& [name, anywhere] : tensors) {
    raw[name] = raw_tensor_of(on_host.emplace_back(anywhere.detach().cpu().contiguous()));
  }
  return write_safetensors(path, raw);
}

}  // namespace troupe::checkpoint
