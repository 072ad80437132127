#include "tests/gpu/hardware/folder_rendezvous.hpp"

#include <fstream>
#include <thread>

#include "messages/text.hpp"
#include "runtime/comm/error.hpp"
#include "runtime/comm/joining.hpp"

namespace troupe::gpu_test {

FolderRendezvous::FolderRendezvous()
    : folder_(std::filesystem::temp_directory_path() / ("troupe-gpu-test-" + comm::random_id())) {
  std::filesystem::create_directory(folder_);
}

FolderRendezvous::~FolderRendezvous() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

void FolderRendezvous::set(const std::string& key, const std::string& value) {
  const auto draft = file_of(key).concat(".draft");
  std::ofstream(draft, std::ios::binary) << value;
  std::filesystem::rename(draft, file_of(key));
}

std::string FolderRendezvous::get(const std::string& key, comm::Clock::time_point deadline,
                                  const std::stop_token& stop) {
  using Kind = comm::Error::Kind;
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    if (std::ifstream file(file_of(key), std::ios::binary); file) return concat(file.rdbuf());
    if (stop.stop_requested() || comm::Clock::now() > deadline) {
      throw comm::Error(stop.stop_requested() ? Kind::aborted : Kind::timed_out,
                        "no rank has set " + quote(key));
    }
  }
}

// Keys can be longer than a file's name may be.
std::filesystem::path FolderRendezvous::file_of(const std::string& key) const {
  return folder_ / concat(std::hash<std::string>{}(key));
}

}  // namespace troupe::gpu_test
