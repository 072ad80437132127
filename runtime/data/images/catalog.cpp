#include "runtime/data/images/catalog.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "messages/text.hpp"
#include "runtime/data/text/utf8.hpp"
#include "runtime/job/suggest.hpp"

namespace troupe::data::images {
namespace {

InputError error_in(const job::Path& folder, const std::string& cause) {
  InputError error(concat(printable(folder.string()), ": ", cause));
  return error;
}

std::string id_of(const job::ImageClass& part, const std::string& image) {
  return part.name.empty() ? image : part.name + '/' + image;
}

}  // namespace

Catalog::Catalog(const job::Job& job, const Numbering& number) {
  if (job.data.train.empty()) throw job.error_at("data.train", "is missing");
  list(job, job.data.train, job::loose_images_of(job, "data.train"));
  if (job.train.infer) {
    if (job.data.train.size() > 1) tell_ids_apart();
    classes_ = number({});
    const auto is_known = [this](const job::ImageClass& part) {
      return part.images.empty() || std::ranges::count(classes_, escaped(part.name)) > 0;
    };
    if (std::ranges::all_of(parts_, is_known)) number_classes();
    return;
  }
  std::set<std::string> names;
  for (const job::ImageClass& part : parts_) {
    // Left out, it would shift the numbers of the classes after it.
    if (part.images.empty()) {
      throw error_in(part.folder, "is a class, but holds no JPEG or PNG files");
    }
    names.insert(part.name);
  }
  std::ranges::transform(names, std::back_inserter(classes_), escaped);
  classes_ = number(classes_);
  number_classes();
}

Catalog::Catalog(const job::Job& job, const Catalog& train) : classes_(train.classes_) {
  list(job, job.data.test, job::LooseImages::left_out);
  number_classes();
}

void Catalog::list(const job::Job& job, const std::vector<job::Path>& folders,
                   job::LooseImages loose) {
  for (const job::Path& folder : folders) {
    const std::int64_t earlier = size();
    for (job::ImageClass& part : job::image_classes_in(folder, loose)) {
      if (part.name.empty() && !part.images.empty() && !job.train.infer) {
        throw error_in(folder, "holds images, but must hold a folder of images for each class");
      }
      for (const std::string& image : part.images) {
        longest_id_ = std::max(longest_id_, id_of(part, image).size());
      }
      starts_.push_back(size() + std::ssize(part.images));
      parts_.push_back(std::move(part));
    }
    if (size() == earlier) throw error_in(folder, "holds no JPEG or PNG files");
  }
}

void Catalog::tell_ids_apart() {
  std::set<std::string> ids;
  for (std::int64_t index = 0; index < size(); ++index) {
    ids.insert(id(index));
  }
  has_whole_paths_ = std::ssize(ids) < size();
  for (std::int64_t index = 0; index < size(); ++index)
    longest_id_ = std::max(longest_id_, id(index).size());
}

void Catalog::number_classes() {
  const auto is_no_class = [](const job::ImageClass& part) { return part.name.empty(); };
  if (classes_.empty() || std::ranges::any_of(parts_, is_no_class)) return;
  for (const job::ImageClass& part : parts_) {
    const auto found = std::ranges::find(classes_, escaped(part.name));
    if (!part.images.empty() && found == classes_.end()) {
      throw error_in(part.folder, concat("is not a class of data.train; did you mean ",
                                         quote(job::nearest(part.name, classes_)), '?'));
    }
    targets_.insert(targets_.end(), part.images.size(), found - classes_.begin());
  }
}

std::size_t Catalog::part_of(std::int64_t index) const {
  return std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
}

job::Path Catalog::path(std::int64_t index) const {
  const std::size_t part = part_of(index);
  return parts_[part].folder / parts_[part].images[index - starts_[part]];
}

std::string Catalog::id(std::int64_t index) const {
  if (has_whole_paths_) return path(index);
  const std::size_t part = part_of(index);
  return id_of(parts_[part], parts_[part].images[index - starts_[part]]);
}

}  // namespace troupe::data::images
