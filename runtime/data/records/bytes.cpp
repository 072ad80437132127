#include "runtime/data/records/bytes.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <deque>
#include <new>
#include <utility>

#include <unistd.h>
#include <zlib.h>

#include "messages/errors.hpp"
#include "messages/text.hpp"

namespace troupe::data::records {
namespace {

class PlainBytes final : public Bytes {
 public:
  explicit PlainBytes(Input input) : input_(std::move(input)) {
    if (input_.path.empty()) return;
    // Each process of a job reads it again, which a pipe would not survive.
    if (std::error_code ignored; std::filesystem::is_other(input_.path, ignored)) {
      fail("cannot be read: it is not a regular file");
    }
    file_ = os::open_input(input_.path);
  }

  std::size_t read(std::span<char> room) override {
    std::size_t filled = 0;
    while (const std::size_t count = read_some(room.subspan(filled))) {
      filled += count;
      offset_ += count;
    }
    return filled;
  }

  const Restart& restart_for(std::uint64_t /*offset*/) override { return start_; }
  void seek(std::uint64_t offset, const Restart& /*restart*/) override { offset_ = offset; }
  std::uint64_t progress() const override { return offset_; }

  [[noreturn]] void fail(const std::string& cause) const {
    throw InputError(concat(input_.name, ": ", cause));
  }

 private:
  std::size_t read_some(std::span<char> room) const {
    if (room.empty()) return 0;
    if (input_.path.empty()) {
      return input_.text.copy(room.data(), room.size(), std::min(offset_, input_.text.size()));
    }
    while (true) {
      const ssize_t count =
          ::pread(file_.number(), room.data(), room.size(), static_cast<off_t>(offset_));
      if (count >= 0) return count;
      if (errno != EINTR) fail(concat("cannot be read: ", std::strerror(errno)));
    }
  }

  Input input_;
  os::Descriptor file_;
  std::uint64_t offset_ = 0;
  Restart start_;
};

/// zlib's own `gzseek` unpacks everything before the place sought. This notes restarts on its way,
/// at the ends of deflate blocks.
class GzipBytes final : public Bytes {
 public:
  explicit GzipBytes(std::unique_ptr<PlainBytes> file) : file_(std::move(file)) {
    if (::inflateInit2(&stream_, with_header) != Z_OK) throw std::bad_alloc();
  }
  GzipBytes(const GzipBytes&) = delete;
  GzipBytes& operator=(const GzipBytes&) = delete;
  ~GzipBytes() override { ::inflateEnd(&stream_); }

  std::size_t read(std::span<char> room) override {
    stream_.next_out = reinterpret_cast<Bytef*>(room.data());
    stream_.avail_out = room.size();
    while (stream_.avail_out > 0 && (state_ != State::between_members || open_member())) unpack();
    return room.size() - stream_.avail_out;
  }

  const Restart& restart_for(std::uint64_t offset) override {
    while (restarts_.size() > 1 && restarts_[1].unpacked <= offset) restarts_.pop_front();
    return restarts_.front();
  }

  void seek(std::uint64_t offset, const Restart& restart) override {
    restarts_ = {restart};
    unpacked_ = restart.unpacked;
    stream_.avail_in = 0;
    file_->seek(restart.packed - (restart.bits > 0 ? 1 : 0), {});
    state_ = restart.packed == 0 ? State::between_members : State::in_resumed_member;
    if (state_ == State::in_resumed_member) {
      ::inflateReset2(&stream_, bare);
      if (restart.bits > 0) ::inflatePrime(&stream_, restart.bits, take() >> (8 - restart.bits));
      ::inflateSetDictionary(&stream_, reinterpret_cast<const Bytef*>(restart.window.data()),
                             restart.window.size());
    }
    std::array<char, 1 << 14> skipped;
    while (read({skipped.data(), std::min(skipped.size(), offset - unpacked_)}) > 0) {
      restart_for(unpacked_);
    }
  }

  std::uint64_t progress() const override { return file_->progress() - stream_.avail_in; }

 private:
  static constexpr int with_header = MAX_WBITS + 16;
  static constexpr int bare = -MAX_WBITS;
  static constexpr std::uint64_t restart_spacing_bytes = 1 << 17;

  /// Joined gzip files are one file of several members.
  enum class State { between_members, in_member, in_resumed_member };

  bool has_input() {
    if (stream_.avail_in == 0) {
      stream_.next_in = reinterpret_cast<Bytef*>(packed_.data());
      stream_.avail_in = file_->read(packed_);
    }
    return stream_.avail_in > 0;
  }

  void need_input() {
    if (!has_input()) file_->fail("the gzip stream is cut short");
  }

  int take() {
    need_input();
    --stream_.avail_in;
    return *stream_.next_in++;
  }

  bool open_member() {
    while (has_input() && *stream_.next_in == 0) take();  // the padding of archivers
    if (!has_input()) return false;
    ::inflateReset2(&stream_, with_header);
    state_ = State::in_member;
    return true;
  }

  void unpack() {
    constexpr int trailer_bytes = 8;
    constexpr int at_end_of_block = 128;
    constexpr int in_last_block = 64;
    need_input();
    const uInt room = stream_.avail_out;
    const int status = ::inflate(&stream_, Z_BLOCK);
    unpacked_ += room - stream_.avail_out;
    if (status == Z_STREAM_END) {
      for (int byte = 0; state_ == State::in_resumed_member && byte < trailer_bytes; ++byte) take();
      state_ = State::between_members;
    } else if (status != Z_OK && status != Z_BUF_ERROR) {
      file_->fail("the gzip stream is damaged");
    } else if ((stream_.data_type & (at_end_of_block | in_last_block)) == at_end_of_block &&
               unpacked_ >= restarts_.back().unpacked + restart_spacing_bytes) {
      note_restart();
    }
  }

  void note_restart() {
    std::string window(1 << MAX_WBITS, '\0');
    uInt size = 0;
    ::inflateGetDictionary(&stream_, reinterpret_cast<Bytef*>(window.data()), &size);
    window.resize(size);
    restarts_.push_back({progress(), unpacked_, stream_.data_type & 7, std::move(window)});
  }

  std::unique_ptr<PlainBytes> file_;
  std::array<char, 1 << 16> packed_;
  z_stream stream_{};
  State state_ = State::between_members;
  std::uint64_t unpacked_ = 0;
  std::deque<Restart> restarts_{Restart{}};
};

}  // namespace

Input Input::of_file(const os::Path& path) { return {printable(path.string()), path, {}}; }

std::uint64_t Input::size() const {
  std::error_code error;
  const std::uint64_t bytes = path.empty() ? text.size() : std::filesystem::file_size(path, error);
  return error ? 0 : bytes;
}

std::unique_ptr<Bytes> Bytes::open(const Input& input) {
  auto file = std::make_unique<PlainBytes>(input);
  std::array<char, 2> magic{};
  file->read(magic);
  file->seek(0, {});
  if (magic != std::array{'\x1f', '\x8b'}) return file;
  return std::make_unique<GzipBytes>(std::move(file));
}

}  // namespace troupe::data::records
