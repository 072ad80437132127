#include "runtime/cluster/folder_service.hpp"

#include <atomic>
#include <cstring>
#include <fstream>
#include <map>
#include <system_error>

#include <sys/stat.h>

#include "runtime/checkpoint/manifest.hpp"
#include "runtime/os/host.hpp"
#include "runtime/os/scratch.hpp"

namespace troupe::cluster {
namespace {

namespace fs = std::filesystem;
using Words = net::Channel::Words;

constexpr const char* good = "ok";

/// Equal in two processes only if that path leads both to one folder on one host.
std::string identity_of(const job::RunFiles& files) {
  struct stat lock {};
  if (::stat(files.lock().c_str(), &lock) != 0) return "";
  return concat(os::machine_id(), ' ', lock.st_dev, ' ', lock.st_ino);
}

std::string checked_name(const std::string& name, std::string_view prefix) {
  if (name.starts_with(prefix) && fs::path(name).filename() == name) return name;
  throw PeerError(quote(name) + " is no part of a checkpoint");
}

void take_part(const job::RunFiles& files, const Words& request, net::Channel& channel) {
  const fs::path folder = files.unpublished() / checked_name(request.at(1), "checkpoint-");
  std::error_code ignored;  // writing the file says why not
  fs::create_directories(folder, ignored);
  try {
    channel.receive_file(folder / checked_name(request.at(2), "part-"));
    channel.send({good});
  } catch (const std::system_error& error) {
    channel.send({error.what()});
  }
}

/// Lists its files and their sizes, and then sends the bytes that are asked for, until the end.
void give_checkpoint(const job::RunFiles& files, const Words& request, net::Channel& channel) {
  const fs::path folder = files.checkpoints() / checked_name(request.at(1), "step-");
  std::map<std::string, os::MappedFile> parts;
  Words listing;
  for (const CheckpointPart& part : checkpoint::read_manifest(folder).parts) {
    const os::MappedFile& file = parts.try_emplace(part.file, folder / part.file).first->second;
    listing.insert(listing.end(), {part.file, std::to_string(file.bytes().size())});
  }
  channel.send(listing);
  channel.send_file(folder / checkpoint::manifest_name);
  for (Words wanted; (wanted = channel.receive()).size() == 3;) {
    const std::span<const std::byte> all = parts.at(wanted[0]).bytes();
    const std::uint64_t begin = std::stoull(wanted[1]);
    const std::uint64_t end = std::stoull(wanted[2]);
    if (begin > end || end > all.size()) throw PeerError("those bytes are not in the file");
    channel.write(all.subspan(begin, end - begin));
    os::drop_mapped_pages(all.subspan(begin, end - begin));
  }
}

/// Writes some bytes of a part into their place in `file`.
void fetch_bytes(net::Channel& channel, const fs::path& file, std::uint64_t begin,
                 std::uint64_t end) {
  constexpr std::uint64_t block_bytes = 1 << 20;
  channel.send({file.filename(), std::to_string(begin), std::to_string(end)});
  std::fstream output(file, std::ios::in | std::ios::out | std::ios::binary);
  output.seekp(static_cast<std::streamoff>(begin));
  std::vector<char> block;
  for (std::uint64_t left = end - begin; left > 0; left -= block.size()) {
    block.resize(std::min(left, block_bytes));
    channel.read(std::as_writable_bytes(std::span(block)));
    output.write(block.data(), std::ssize(block));
  }
  if (!output.flush()) os::throw_system_error("cannot write " + file.string());
}

class NetworkCheckpointTransfer : public CheckpointTransfer {
 public:
  explicit NetworkCheckpointTransfer(std::function<net::Channel()> connect)
      : connect_(std::move(connect)) {}

  CheckpointPart deliver(const Path& folder,
                         const std::function<CheckpointPart(const Path&)>& write,
                         const std::stop_token& stop) override {
    if (is_at_hand(folder, stop)) return write(folder);
    const os::ScratchFolder scratch;
    CheckpointPart part = write(scratch.path());
    net::Channel channel = open(stop);
    channel.send({"put", folder.filename(), part.file});
    channel.send_file(scratch.path() / part.file);
    if (const std::string answer = channel.receive().at(0); answer != good) {
      throw std::runtime_error(answer);
    }
    return part;
  }

  void fetch(const Path& checkpoint,
             const std::function<void(const worker::CheckpointFiles&)>& read,
             const std::stop_token& stop) override {
    if (is_at_hand(checkpoint, stop)) return read({checkpoint});
    const os::ScratchFolder scratch;
    net::Channel channel = open(stop);
    channel.send({"get", checkpoint.filename()});
    const Words listing = channel.receive();
    channel.receive_file(scratch.path() / checkpoint::manifest_name);
    const auto fill = [&](const std::string& name, std::uint64_t begin, std::uint64_t end) {
      fetch_bytes(channel, scratch.path() / name, begin, end);
    };
    for (std::size_t index = 0; index < listing.size(); index += 2) {
      const fs::path name = fs::path(listing[index]).filename();
      const os::OutputFile hollow(scratch.path() / name, os::OutputFile::Mode::truncate);
      fs::resize_file(scratch.path() / name, std::stoull(listing.at(index + 1)));
      std::uint64_t header_bytes = 0;
      fill(name, 0, sizeof header_bytes);
      std::memcpy(&header_bytes, os::MappedFile(scratch.path() / name).bytes().data(),
                  sizeof header_bytes);
      fill(name, sizeof header_bytes, sizeof header_bytes + header_bytes);
    }
    read({scratch.path(), fill});
  }

 private:
  net::Channel open(const std::stop_token& stop) const {
    net::Channel channel = connect_();
    channel.cancel_when([stop] { return stop.stop_requested(); });
    return channel;
  }

  /// Not on a shared file system, where the scheduler might see a file only some time later.
  bool is_at_hand(const Path& checkpoint, const std::stop_token& stop) {
    const std::string own = identity_of({checkpoint.parent_path().parent_path()});
    if (own.empty() || is_known_at_hand_) return !own.empty();
    net::Channel channel = open(stop);
    channel.send({"identify"});
    return is_known_at_hand_ = channel.receive().at(0) == own;
  }

  std::function<net::Channel()> connect_;
  std::atomic<bool> is_known_at_hand_ = false;
};

}  // namespace

void serve_folder(const job::RunFiles& files, net::Channel& channel) {
  const Words request = channel.receive();
  if (request.at(0) == "identify") channel.send({identity_of(files)});
  if (request.at(0) == "put") take_part(files, request, channel);
  if (request.at(0) == "get") give_checkpoint(files, request, channel);
}

std::unique_ptr<CheckpointTransfer> make_checkpoint_transfer(
    std::function<net::Channel()> connect) {
  return std::make_unique<NetworkCheckpointTransfer>(std::move(connect));
}

}  // namespace troupe::cluster
