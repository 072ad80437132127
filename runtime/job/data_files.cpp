#include "runtime/job/data_files.hpp"

#include <algorithm>
#include <cctype>
#include <memory>
#include <utility>

#include <glob.h>

#include "messages/text.hpp"

namespace troupe::job {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t most_files = 1'000'000;
constexpr std::size_t most_images = 50'000'000;
constexpr std::string_view wildcards = "*?[";

/// The parts that exist stand for themselves: a job's own folder may have a bracket in its name.
std::string pattern_of(const Path& path) {
  Path literal;
  Path pattern;
  for (const Path& part : path) {
    std::error_code ignored;
    const bool exists = fs::exists(literal /= part, ignored);
    std::string text;
    for (const char letter : part.native()) {
      if (letter == '\\' || (exists && wildcards.find(letter) != wildcards.npos)) text += '\\';
      text += letter;
    }
    pattern /= text;
  }
  return pattern;
}

std::vector<Path> matches_of(const Path& path) {
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, ::globfree);
  ::glob(pattern_of(path).c_str(), GLOB_NOSORT | GLOB_MARK, nullptr, &found);
  std::vector<std::string> names(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  std::erase_if(names, [](const std::string& name) { return name.ends_with('/'); });
  std::sort(names.begin(), names.end());
  return {names.begin(), names.end()};
}

/// Also what macOS and Windows leave in folders and archives.
bool is_hidden(const Path& path) {
  const std::string name = path.filename();
  return name.starts_with('.') || name == "__MACOSX" || name == "$RECYCLE.BIN";
}

/// Throws for an image of another format, which would otherwise be left out unnoticed.
bool is_image(const Path& path) {
  std::string ending = path.extension();
  for (char& letter : ending) letter = static_cast<char>(std::tolower(letter & 0xff));
  for (const char* other : {".arw",  ".avif", ".bmp", ".cr2", ".cr3", ".dng",  ".exr", ".gif",
                            ".heic", ".heif", ".hif", ".j2k", ".jp2", ".jxl",  ".nef", ".pbm",
                            ".pgm",  ".pnm",  ".ppm", ".tga", ".tif", ".tiff", ".webp"}) {
    if (ending != other) continue;
    throw InputError(printable(path.string()) +
                     ": is neither JPEG nor PNG; convert it or move it away");
  }
  return ending == ".jpg" || ending == ".jpeg" || ending == ".jpe" || ending == ".jfif" ||
         ending == ".png";
}

std::vector<std::string> images_in(const Path& folder, std::size_t room) {
  constexpr int deepest = 16;
  const std::size_t prefix_size = (folder / "").native().size();
  std::vector<std::string> images;
  fs::recursive_directory_iterator entry(folder, fs::directory_options::follow_directory_symlink);
  for (; entry != fs::recursive_directory_iterator(); ++entry) {
    const Path& path = entry->path();
    if (is_hidden(path)) {
      entry.disable_recursion_pending();
    } else if (entry.depth() > deepest) {
      throw InputError(concat(printable(path.string()), ": is more than ", deepest,
                              " folders deep; does a link lead back up?"));
    } else if (!entry->is_directory() && is_image(path)) {
      images.push_back(path.native().substr(prefix_size));
    }
    if (images.size() > room) {
      throw InputError(concat(printable(folder.string()), ": takes the set past the limit of ",
                              most_images, " images"));
    }
  }
  std::sort(images.begin(), images.end());
  return images;
}

}  // namespace

std::vector<Path> files_matching(const Job& job, const std::string& key,
                                 const std::vector<Path>& paths) {
  std::vector<Path> files;
  for (const Path& path : paths) {
    std::error_code ignored;
    const bool is_pattern =
        path.native().find_first_of(wildcards) != std::string::npos && !fs::exists(path, ignored);
    const std::vector<Path> found = is_pattern ? matches_of(path) : std::vector{path};
    if (found.empty()) throw job.error_at(key, "no file matches " + quote(path.string()));
    files.insert(files.end(), found.begin(), found.end());
    if (files.size() > most_files) {
      throw job.error_at(key, concat("names more than the limit of ", most_files, " files"));
    }
  }
  return files;
}

std::vector<ImageClass> image_classes_in(const Path& folder, LooseImages loose) {
  try {
    if (fs::is_regular_file(folder) && is_image(folder))
      return {{"", folder.parent_path(), {folder.filename()}}};
    std::vector<ImageClass> classes;
    std::vector<std::string> beside;
    std::size_t count = 0;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
      if (is_hidden(entry.path())) continue;
      if (!entry.is_directory()) {
        if (loose == LooseImages::listed && is_image(entry.path())) {
          beside.push_back(entry.path().filename());
        }
        continue;
      }
      classes.push_back(
          {entry.path().filename(), entry.path(), images_in(entry.path(), most_images - count)});
      count += classes.back().images.size();
    }
    if (classes.empty()) return {{"", folder, images_in(folder, most_images)}};
    std::sort(beside.begin(), beside.end());
    if (!beside.empty()) classes.push_back({"", folder, std::move(beside)});
    std::sort(classes.begin(), classes.end(),
              [](const ImageClass& one, const ImageClass& other) { return one.name < other.name; });
    return classes;
  } catch (const fs::filesystem_error& error) {
    throw InputError(concat(printable((error.path1().empty() ? folder : error.path1()).string()),
                            ": cannot be read as a folder of images: ", error.code().message()));
  }
}

}  // namespace troupe::job
