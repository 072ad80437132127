#include "runtime/scheduler/report/export.hpp"

#include <algorithm>
#include <deque>
#include <optional>
#include <system_error>

#include <unistd.h>

#include "runtime/checkpoint/store.hpp"
#include "runtime/checkpoint/table_files.hpp"
#include "runtime/scheduler/report/run_folder.hpp"

namespace troupe::report {
namespace {

namespace fs = std::filesystem;

constexpr int most_attempts = 10;

/// A file that is written beside its place, and removed unless it is put there.
class Draft {
 public:
  explicit Draft(fs::path place)
      : place_(std::move(place)), path_(fs::path(place_) += concat(".partial-", ::getpid())) {}
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    std::error_code ignored;
    fs::remove(path_, ignored);
  }

  const fs::path& path() const { return path_; }

  void refuse_to_replace() const {
    if (!fs::exists(fs::symlink_status(place_)) ||
        std::ranges::equal(os::MappedFile(place_).bytes(), os::MappedFile(path_).bytes())) {
      return;
    }
    throw InputError(concat(printable(place_.string()),
                            " exists, with other contents; remove it, or choose another folder"));
  }

  void publish() const { os::publish(path_, place_); }

 private:
  fs::path place_;
  fs::path path_;
};

void draft_tables(const checkpoint::StoredTables& tables, const fs::path& folder,
                  std::deque<Draft>& drafts) {
  const auto files = tables.files();
  // Beside the shards of another export, these would read as one table with keys twice.
  for (const auto& [name, shards] : tables.by_name()) {
    fs::create_directories(folder / name);
    for (const fs::path& other : fs::directory_iterator(folder / name)) {
      if (files.contains(name / other.filename()) || other.extension() != ".safetensors") continue;
      throw InputError(printable(other.string()) +
                       " is of another table; remove it, or choose another folder");
    }
  }
  for (const auto& [path, columns] : files)
    checkpoint::write_safetensors(drafts.emplace_back(folder / path).path(), columns);
}

}  // namespace

Exported export_model(const os::Path& source, const os::Path& folder) {
  Exported exported{job::RunFiles{folder}.model()};
  fs::path found;
  std::optional<checkpoint::StoredTables> tables;
  std::optional<checkpoint::StoredModel> model;
  // A run that goes on may prune a checkpoint at any moment before its files are mapped.
  for (int attempt = 1; !model; ++attempt) {
    try {
      found = checkpoint::find_checkpoint(source, exported.notices);
      exported.step = checkpoint::read_manifest(found).step;
      tables.emplace(found);
      model.emplace(found);
    } catch (const InputError&) {
      if (attempt == most_attempts || !is_in_use({source})) throw;
    }
  }

  if (fs::exists(job::RunFiles{folder}.lock())) {
    throw InputError(printable(folder.string()) +
                     " is the folder of a run, which publishes its own model; choose another");
  }
  std::error_code problem;
  fs::create_directories(folder, problem);
  if (problem) {
    throw InputError(concat(printable(folder.string()), " cannot be made: ", problem.message()));
  }

  std::deque<Draft> drafts;
  for (const fs::path& companion : companions_in({found.parent_path().parent_path()})) {
    os::OutputFile copy(drafts.emplace_back(folder / companion.filename()).path(),
                        os::OutputFile::Mode::truncate);
    copy.write(os::MappedFile(companion).bytes());
    copy.sync();
  }
  draft_tables(*tables, job::RunFiles{folder}.tables(), drafts);
  checkpoint::write_safetensors(drafts.emplace_back(exported.model).path(), model->tensors());
  for (const Draft& draft : drafts) draft.refuse_to_replace();
  for (const Draft& draft : drafts) draft.publish();
  return exported;
}

}  // namespace troupe::report
