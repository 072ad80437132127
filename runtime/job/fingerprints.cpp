#include "runtime/job/fingerprints.hpp"

#include <algorithm>

#include <zlib.h>

#include "runtime/job/data_files.hpp"
#include "runtime/os/files.hpp"

namespace troupe::job {
namespace {

/// Of a file beyond 1 GiB, only 1024 evenly spaced blocks are read, so that a start stays quick.
Fingerprint fingerprint_of(const Path& path) {
  constexpr std::size_t block_bytes = 1 << 20;
  constexpr std::size_t most_blocks = 1024;
  const os::MappedFile file(path);
  const std::span bytes = file.bytes();
  const std::size_t stride = std::max(block_bytes, bytes.size() / most_blocks);
  uLong checksum = 0;
  for (std::size_t start = 0; start < bytes.size(); start += stride) {
    checksum = ::crc32_z(checksum, reinterpret_cast<const Bytef*>(&bytes[start]),
                         std::min(block_bytes, bytes.size() - start));
  }
  return {bytes.size(), static_cast<std::uint32_t>(checksum)};
}

void fold_in(Fingerprint& whole, std::string_view bytes) {
  whole.crc32 = ::crc32_z(whole.crc32, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

void fold_in(Fingerprint& whole, const Fingerprint& part) {
  whole.bytes += part.bytes;
  fold_in(whole, std::to_string(part.bytes) + ' ' + std::to_string(part.crc32) + '\n');
}

/// Of each image, the name and the size; and the contents of about 256 that are evenly spaced.
Fingerprint fingerprint_of_images(const Path& folder, LooseImages loose) {
  const std::vector<ImageClass> classes = image_classes_in(folder, loose);
  std::size_t count = 0;
  for (const ImageClass& one : classes) count += one.images.size();
  const std::size_t stride = count / 256 + 1;
  Fingerprint whole;
  for (const ImageClass& one : classes) {
    fold_in(whole, one.name + '/');
    for (const std::string& image : one.images) {
      const Path path = one.folder / image;
      std::error_code ignored;  // whoever reads the image will say what is wrong with it
      fold_in(whole, image);
      fold_in(whole, --count % stride == 0
                         ? fingerprint_of(path)
                         : Fingerprint{std::filesystem::file_size(path, ignored)});
    }
  }
  return whole;
}

/// The list travels in messages, so a long one becomes one fingerprint.
void shorten(std::vector<Fingerprint>& parts) {
  constexpr std::size_t longest = 64;
  if (parts.size() <= longest) return;
  Fingerprint whole;
  for (const Fingerprint& part : parts) fold_in(whole, part);
  parts = {whole};
}

/// A file of weights, or an index and the files beside it that it is of.
std::vector<Path> weight_files_of(const Path& file) {
  std::vector<Path> files = {file};
  if (!file.native().ends_with(".index.json") || !std::filesystem::exists(file)) return files;
  for (const Path& other : std::filesystem::directory_iterator(file.parent_path())) {
    if (matches({"*-of-*.safetensors"}, other.filename())) files.push_back(other);
  }
  std::sort(files.begin(), files.end());
  return files;
}

/// `model.path` may also be a file itself.
std::vector<Path> model_files_in(const Path& folder) {
  if (folder.empty()) return {};
  if (std::filesystem::is_regular_file(folder)) return {folder};
  return {folder / "model.safetensors", folder / "config.json",    folder / "vocab.json",
          folder / "merges.txt",        folder / "tokenizer.json", folder / "alphabet.json"};
}

}  // namespace

Fingerprints fingerprints_of(const Job& job) {
  Fingerprints files;
  const auto add = [&](const std::string& key, const std::vector<Path>& paths) {
    for (const Path& path : paths) {
      // What a user's own source makes of a folder or another name is not ours to know.
      if (std::filesystem::is_regular_file(path)) files[key].push_back(fingerprint_of(path));
    }
  };
  const auto add_data = [&](const std::string& key, const std::vector<Path>& paths) {
    if (job.data.kind == "images") {
      for (const Path& folder : paths) {
        files[key].push_back(fingerprint_of_images(folder, loose_images_of(job, key)));
      }
    } else if (job.data.kind != "csv" && job.data.kind != "slots") {
      add(key, paths);
    } else if (!paths.empty()) {
      add(key, files_matching(job, key, paths));
      shorten(files[key]);
    }
  };
  add_data("data.train", job.data.train);
  add_data("data.test", job.data.test);
  add("data.tokenizer_path", model_files_in(job.data.tokenizer_path));
  add("model.init", weight_files_of(job.model.init));
  add("model.path", model_files_in(job.model.path));
  if (job.model.init.empty() && !job.model.path.empty() &&
      !std::filesystem::exists(job.model.path / "model.safetensors")) {
    add("model.path", weight_files_of(job.model.path / "model.safetensors.index.json"));
  }
  add("model.plugin", {job.model.plugin});
  return files;
}

}  // namespace troupe::job
