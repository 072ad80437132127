#include "runtime/checkpoint/safetensors.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/checkpoint/strict_json.hpp"

namespace troupe::checkpoint {
namespace {

static_assert(std::endian::native == std::endian::little, "as the format is");

constexpr std::size_t length_bytes = sizeof(std::uint64_t);
constexpr std::uint64_t longest_header = 100'000'000;  // the format's own limit
constexpr std::size_t most_dimensions = 64;            // LibTorch's, for most operations
constexpr const char* metadata_key = "__metadata__";
constexpr const char* format_key = "troupe_format";
constexpr const char* own_format = "1";

/// 0 for a type that we do not know.
std::size_t element_bytes(const std::string& dtype) {
  static const std::map<std::string, std::size_t> sizes = {
      {"BOOL", 1},    {"U8", 1},          {"I8", 1},         {"U16", 2},     {"I16", 2},
      {"F16", 2},     {"BF16", 2},        {"U32", 4},        {"I32", 4},     {"F32", 4},
      {"U64", 8},     {"I64", 8},         {"F64", 8},        {"F8_E4M3", 1}, {"F8_E5M2", 1},
      {"F8_E8M0", 1}, {"F8_E4M3FNUZ", 1}, {"F8_E5M2FNUZ", 1}};
  const auto found = sizes.find(dtype);
  return found == sizes.end() ? 0 : found->second;
}

/// Says what a file that is not safetensors looks like, where that is a common mistake.
std::string likely_format(std::string_view text) {
  if (text.empty()) return ": it is empty";
  if (text.starts_with("PK") || text.starts_with("\x80")) {
    return ": it looks like the output of torch.save or numpy.savez; "
           "write it with safetensors.torch.save_file instead";
  }
  if (text.starts_with("\x1f\x8b")) return ": it is compressed; run gunzip on it";
  if (text.starts_with("version https://git-lfs")) return ": it is a Git LFS pointer";
  return "";
}

std::vector<std::int64_t> read_shape(const Json& extents) {
  if (!extents.is_array()) throw InputError("its shape is not a list");
  if (extents.size() > most_dimensions) {
    throw InputError(concat("it has more than the limit of ", most_dimensions, " dimensions"));
  }
  std::vector<std::int64_t> shape;
  for (const Json& extent : extents) shape.push_back(count_in<std::int64_t>(extent));
  return shape;
}

RawTensor read_entry(const Json& entry, std::span<const std::byte> data) {
  RawTensor tensor{entry.at("dtype"), read_shape(entry.at("shape"))};
  std::uint64_t bytes = element_bytes(tensor.dtype);
  if (bytes == 0) throw InputError("its type " + quote(tensor.dtype) + " is not supported");
  auto stride = static_cast<std::int64_t>(bytes);  // an empty tensor has strides too
  for (const std::int64_t extent : tensor.shape) {
    if (extent > 0 && __builtin_mul_overflow(stride, extent, &stride)) {
      throw InputError(concat("its shape [", join(tensor.shape), "] is impossible"));
    }
    bytes *= extent;
  }
  const auto begin = count_in<std::uint64_t>(entry.at("data_offsets").at(0));
  const auto end = count_in<std::uint64_t>(entry.at("data_offsets").at(1));
  if (end < begin || end - begin != bytes) {
    throw InputError(concat("its shape [", join(tensor.shape), "] needs ", bytes,
                            " bytes, but it lies from ", begin, " to ", end));
  }
  if (end > data.size()) {
    throw InputError(concat("the file is cut short, by ", end - data.size(), " bytes or more"));
  }
  tensor.bytes = data.subspan(begin, bytes);
  return tensor;
}

/// Or a small file could stand for any amount of memory.
void refuse_overlaps(const RawTensors& tensors) {
  std::vector<const RawTensors::value_type*> order;
  for (const auto& entry : tensors) {
    if (!entry.second.bytes.empty()) order.push_back(&entry);
  }
  std::ranges::sort(order, {}, [](const auto* entry) { return entry->second.bytes.data(); });
  for (std::size_t index = 1; index < order.size(); ++index) {
    const auto& [name, tensor] = *order[index - 1];
    if (tensor.bytes.data() + tensor.bytes.size() <= order[index]->second.bytes.data()) continue;
    throw InputError(
        concat("tensors ", quote(name), " and ", quote(order[index]->first), " overlap"));
  }
}

Json read_header(std::string_view text) {
  Json header;
  try {
    header = parse_within_limits(text);
  } catch (const InputError& cause) {
    throw InputError(concat("its header is damaged: ", cause.what()));
  }
  if (!header.is_object()) throw InputError("its header is damaged: it is not valid JSON");
  if (const Json& metadata = header[metadata_key];
      metadata.contains(format_key) && metadata[format_key] != own_format) {
    throw InputError("was written by a later release");
  }
  header.erase(metadata_key);
  return header;
}

RawTensors read_file(std::span<const std::byte> bytes) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  std::uint64_t length = 0;
  if (text.size() > length_bytes) std::memcpy(&length, text.data(), length_bytes);
  if (length == 0 || text[length_bytes] != '{') {
    throw InputError("is not a safetensors file" + likely_format(text));
  }
  if (length > longest_header) {
    throw InputError(concat("its header is longer than the limit of ", longest_header, " bytes"));
  }
  if (length > text.size() - length_bytes) {
    throw InputError("the file is cut short, within its header");
  }

  const Json header = read_header(text.substr(length_bytes, length));
  RawTensors tensors;
  for (const auto& entry : header.items()) {
    const auto error = [&](std::string_view cause) {
      return InputError(concat("tensor ", quote(entry.key()), ": ", cause));
    };
    try {
      tensors[entry.key()] = read_entry(entry.value(), bytes.subspan(length_bytes + length));
    } catch (const InputError& cause) {
      throw error(cause.what());
    } catch (const Json::exception&) {
      throw error("its entry in the header is damaged");
    }
  }
  refuse_overlaps(tensors);
  return tensors;
}

}  // namespace

RawTensors parse_safetensors(std::span<const std::byte> bytes, const os::Path& origin) {
  try {
    return read_file(bytes);
  } catch (const InputError& cause) {
    throw InputError(concat(printable(origin.string()), ": ", cause.what()));
  }
}

SafetensorsFile::SafetensorsFile(const os::Path& path)
    : file_(path), tensors_(parse_safetensors(file_.bytes(), path)) {
  for (auto& entry : tensors_) entry.second.is_mapped = true;
}

SafetensorsWriter::SafetensorsWriter(const os::Path& path, const Contents& contents)
    : file_(path, os::OutputFile::Mode::truncate) {
  Json header = {{metadata_key, {{"format", "pt"}, {format_key, own_format}}}};
  for (const auto& [name, tensor] : contents) {
    const std::size_t bytes = std::accumulate(tensor.shape.begin(), tensor.shape.end(),
                                              element_bytes(tensor.dtype), std::multiplies());
    header[name] = {{"dtype", tensor.dtype},
                    {"shape", tensor.shape},
                    {"data_offsets", {bytes_, bytes_ + bytes}}};
    bytes_ += bytes;
  }
  std::string text = header.dump();
  text.append((length_bytes - text.size() % length_bytes) % length_bytes, ' ');
  const std::uint64_t length = text.size();
  bytes_ += length_bytes + length;
  write(std::as_bytes(std::span(&length, 1)));
  write(std::as_bytes(std::span(text)));
}

void SafetensorsWriter::write(std::span<const std::byte> bytes) {
  checksum_.add(bytes);
  file_.write(bytes);
}

Checksum SafetensorsWriter::finish() {
  ensure(checksum_.bytes == bytes_, "a file has the tensors that its header lists");
  file_.sync();
  return checksum_;
}

Checksum write_safetensors(const os::Path& path, const RawTensors& tensors) {
  // Widest types first: the format allows no gaps, and this way each tensor is still aligned.
  SafetensorsWriter::Contents contents(tensors.begin(), tensors.end());
  std::ranges::stable_sort(contents, std::greater{},
                           [](const auto& entry) { return element_bytes(entry.second.dtype); });
  SafetensorsWriter writer(path, contents);
  for (const auto& [name, tensor] : contents) {
    writer.write(tensor.bytes);
    if (tensor.is_mapped) os::drop_mapped_pages(tensor.bytes);
  }
  return writer.finish();
}

}  // namespace troupe::checkpoint
