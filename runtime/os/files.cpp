#include "runtime/os/files.hpp"

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>
#include <utility>

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "messages/errors.hpp"
#include "messages/text.hpp"

namespace troupe::os {
namespace {

[[noreturn]] void throw_unreadable(const Path& path, std::string_view reason) {
  throw InputError(concat(printable(path.string()), ": cannot be read: ", reason));
}

struct stat status_of(const Descriptor& file, const Path& path) {
  struct stat status {};
  if (::fstat(file.number(), &status) != 0) throw_unreadable(path, std::strerror(errno));
  return status;
}

}  // namespace

void throw_system_error(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), printable(what));
}

Descriptor open_input(const Path& path) {
  Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.number() < 0) throw_unreadable(path, std::strerror(errno));
  if (S_ISDIR(status_of(file, path).st_mode)) throw_unreadable(path, "it is a folder");
  return file;
}

std::string read_all(const Descriptor& file, std::size_t limit_bytes) {
  std::string contents;
  std::array<char, 65536> block;
  while (contents.size() <= limit_bytes) {
    const ssize_t count = ::read(file.number(), block.data(), block.size());
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw_system_error("read");
    if (count > 0) contents.append(block.data(), count);
  }
  return contents;
}

std::string read_input(const Path& path, std::size_t limit_bytes) {
  try {
    const Descriptor file = open_input(path);
    if (std::cmp_less_equal(status_of(file, path).st_size, limit_bytes)) {  // a pipe's is 0
      std::string contents = read_all(file, limit_bytes);
      if (contents.size() <= limit_bytes) return contents;
    }
  } catch (const std::system_error& error) {
    throw_unreadable(path, error.code().message());
  }
  throw_unreadable(path, concat("it is larger than the limit of ", limit_bytes, " bytes"));
}

MappedFile::MappedFile(const Path& path) {
  // Checked first, because opening a pipe would wait for its writer.
  if (std::error_code ignored; std::filesystem::is_other(path, ignored)) {
    throw_unreadable(path, "it is not a regular file");
  }
  const Descriptor file = open_input(path);
  size_ = status_of(file, path).st_size;
  if (size_ == 0) return;
  address_ = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address_ == MAP_FAILED) throw_unreadable(path, std::strerror(errno));
}

MappedFile::~MappedFile() {
  if (size_ > 0) ::munmap(address_, size_);
}

void drop_mapped_pages(std::span<const std::byte> bytes) {
  const auto page_bytes = static_cast<std::size_t>(::getpagesize());
  void* begin = const_cast<std::byte*>(bytes.data());
  std::size_t size = bytes.size();
  if (std::align(page_bytes, page_bytes, begin, size))
    ::madvise(begin, size - size % page_bytes, MADV_DONTNEED);
}

void allow_private_writes(std::span<const std::byte> bytes) {
  const std::size_t before = reinterpret_cast<std::uintptr_t>(bytes.data()) % ::getpagesize();
  if (::mprotect(const_cast<std::byte*>(bytes.data()) - before, before + bytes.size(),
                 PROT_READ | PROT_WRITE) != 0)
    throw_system_error("cannot map a file for writing");
}

OutputFile::OutputFile(Path path, Mode mode) : path_(std::move(path)) {
  const int flags = O_WRONLY | O_CREAT | O_CLOEXEC | (mode == Mode::append ? O_APPEND : O_TRUNC);
  descriptor_ = Descriptor(::open(path_.c_str(), flags, 0666));
  if (descriptor() < 0) throw_system_error("cannot write " + path_.string());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) throw_system_error("cannot write " + path_.string());
    if (count > 0) bytes = bytes.subspan(count);
  }
}

void OutputFile::append_whole(std::string_view text) {
  const off_t end = ::lseek(descriptor(), 0, SEEK_END);
  try {
    write(text);
  } catch (const std::system_error&) {
    if (::ftruncate(descriptor(), end) != 0) throw_system_error("cannot write " + path_.string());
    throw;
  }
}

void OutputFile::sync() {
  if (::fsync(descriptor()) != 0) throw_system_error("cannot write " + path_.string());
}

void sync_folder(const Path& folder) {
  ::fsync(Descriptor(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).number());
}

void publish(const Path& from, const Path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) throw_system_error("cannot write " + to.string());
  sync_folder(to.parent_path());
}

void replace_file(const Path& path, std::string_view contents) {
  const Path aside = Path(path) += ".partial";
  OutputFile file(aside, OutputFile::Mode::truncate);
  file.write(contents);
  file.sync();
  publish(aside, path);
}

}  // namespace troupe::os
