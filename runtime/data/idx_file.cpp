#include "runtime/data/idx_file.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include <ATen/ops/from_blob.h>
#include <zlib.h>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/os/files.hpp"
#include "runtime/os/host.hpp"

namespace troupe::data {
namespace {

constexpr std::size_t most_dimensions = 64;  // LibTorch's, for most operations

/// Reads a file through zlib, which passes plain ones along as they are.
class Stream {
 public:
  explicit Stream(const os::Path& path)
      : path_(path), file_(::gzdopen(os::open_input(path).release(), "rb"), ::gzclose) {
    if (!file_) fail("cannot be opened");
    ::gzbuffer(file_.get(), 1 << 18);
  }

  /// Fills `bytes`, or as much of it as the file has left.
  std::size_t read(std::span<std::uint8_t> bytes) {
    const std::size_t count = ::gzfread(bytes.data(), 1, bytes.size(), file_.get());
    int status = Z_OK;
    ::gzerror(file_.get(), &status);
    if (status == Z_BUF_ERROR) fail("the gzip stream is cut short");
    if (status != Z_OK) fail(status == Z_ERRNO ? "cannot be read" : "the gzip stream is damaged");
    return count;
  }

  /// A guess at how much there is to read, from the size on the disk.
  std::size_t likely_bytes() const {
    constexpr std::size_t least = 4096;
    constexpr std::size_t usual_ratio = 6;  // MNIST's is under 5
    std::error_code is_pipe;
    const std::size_t stored = std::filesystem::file_size(path_, is_pipe);
    return least + (is_pipe ? 0 : ::gzdirect(file_.get()) ? stored : usual_ratio * stored);
  }

  [[noreturn]] void fail(const std::string& cause) const {
    throw InputError(concat(printable(path_.string()), ": ", cause));
  }

 private:
  const os::Path& path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

struct Header {
  at::ScalarType type;
  std::vector<std::int64_t> shape;
  std::size_t bytes;
};

Header read_header(Stream& stream) {
  static const std::map<int, at::ScalarType> types = {{0x08, at::kByte},  {0x09, at::kChar},
                                                      {0x0b, at::kShort}, {0x0c, at::kInt},
                                                      {0x0d, at::kFloat}, {0x0e, at::kDouble}};
  std::array<std::uint8_t, 4> word{};
  const std::size_t count = stream.read(word);
  if (count == 0) stream.fail("is empty");
  if (word[0] == 0x1f && word[1] == 0x8b) stream.fail("is gzipped twice; run gunzip on it");
  if (count < word.size() || word[0] != 0 || word[1] != 0 || !types.contains(word[2]) ||
      word[3] == 0) {
    stream.fail("is not an IDX file: it does not start with 00 00, a type and a dimension count");
  }
  if (word[3] > most_dimensions) {
    stream.fail(concat("it has more than the limit of ", most_dimensions, " dimensions"));
  }
  Header header{types.at(word[2]), std::vector<std::int64_t>(word[3]), 0};
  header.bytes = at::elementSize(header.type);
  auto stride = static_cast<std::int64_t>(header.bytes);  // an empty array has strides too
  for (std::int64_t& extent : header.shape) {
    if (stream.read(word) < word.size()) stream.fail("the file is cut short, within its header");
    for (const std::uint8_t byte : word) extent = extent << 8 | byte;
    if (extent > 0 && __builtin_mul_overflow(stride, extent, &stride)) {
      stream.fail("its header gives an impossible size");
    }
    header.bytes *= extent;
  }
  return header;
}

}  // namespace

at::Tensor read_idx(const std::filesystem::path& path) {
  Stream stream(path);
  const Header header = read_header(stream);
  const std::string promise =
      concat("its header promises [", join(header.shape), "], or ", header.bytes, " bytes");
  if (std::cmp_greater(header.bytes, os::memory_bytes())) {
    stream.fail(concat(promise, ", and the limit is this host's memory, ", os::memory_bytes()));
  }

  // Memory grows with what the file really holds, not with what a damaged header claims.
  const auto values = std::make_shared<std::vector<std::uint8_t>>();
  while (values->size() < header.bytes) {
    const std::size_t filled = values->size();
    values->resize(std::min(header.bytes, std::max(2 * filled, stream.likely_bytes())));
    const std::size_t total = filled + stream.read(std::span(*values).subspan(filled));
    if (total < values->size()) {
      stream.fail(concat("the file is cut short: ", promise, ", but it holds ", total));
    }
  }
  if (std::array<std::uint8_t, 1> more{}; stream.read(more) > 0) {
    stream.fail(concat("the file is too long: ", promise));
  }

  if (const auto width = static_cast<std::ptrdiff_t>(at::elementSize(header.type)); width > 1) {
    for (auto value = values->begin(); value != values->end(); value += width) {
      std::reverse(value, value + width);  // from big-endian
    }
  }
  return at::from_blob(
      values->data(), header.shape, [values](void* /*data*/) {}, header.type);
}

}  // namespace troupe::data
