#include "runtime/scheduler/report/companions.hpp"

#include <fstream>

namespace troupe::report {
namespace {

namespace fs = std::filesystem;

fs::path list_in(const job::RunFiles& files) { return files.folder / ".companions"; }

}  // namespace

std::vector<os::Path> companions_in(const job::RunFiles& files) {
  std::vector<fs::path> paths;
  std::ifstream list(list_in(files));
  for (std::string name; std::getline(list, name);) {
    const fs::path path = files.folder / fs::path(name).filename();
    if (fs::is_regular_file(path)) paths.push_back(path);
  }
  return paths;
}

void replace_companions(const job::RunFiles& files, const Companions& companions) {
  for (const fs::path& path : companions_in(files)) {
    if (!companions.contains(path.filename())) fs::remove(path);
  }
  if (companions.empty()) {
    fs::remove(list_in(files));
    return;
  }
  // The list goes first, so that no crash leaves a companion that looks like a user's file.
  std::string list;
  for (const auto& companion : companions) list += companion.first + '\n';
  os::replace_file(list_in(files), list);
  for (const auto& [name, contents] : companions) os::replace_file(files.folder / name, contents);
}

}  // namespace troupe::report
