#include <cstring>
#include <utility>

#include "messages/text.hpp"
#include "runtime/checkpoint/tensor_file.hpp"
#include "runtime/data/built_in.hpp"
#include "runtime/data/idx_file.hpp"

namespace troupe::data {
namespace {

/// Most of the work of a batch of images.
void scale_pixels(const std::uint8_t* pixels, std::int64_t count, float* scaled) {
#pragma omp simd
  for (std::int64_t at = 0; at < count; ++at) scaled[at] = static_cast<float>(pixels[at]) / 255;
}

/// Every field is `stored`. One that is stored as bytes and read as floats holds pixels.
class ArraySource : public IndexedSource {
 public:
  explicit ArraySource(std::vector<Field> fields) : fields_(std::move(fields)) {
    const Field& first = fields_.front();
    for (const Field& field : fields_) {
      if (field.stored.size(0) != first.stored.size(0)) {
        throw InputError(concat(
            field.origin, ": ", quote(field.name), " has ", counted(field.stored.size(0), "sample"),
            ", but ", quote(first.name), " in ", first.origin, " has ", first.stored.size(0)));
      }
    }
  }

  std::int64_t size() const override { return fields_.front().stored.size(0); }
  const std::vector<Field>& fields() const override { return fields_; }

  // Plain loops: ATen would start a team of threads of its own for this one.
  void read(std::span<const std::int64_t> indices, const NamedTensors& batch) const override {
    for (const Field& field : fields_) {
      const std::size_t row_bytes = field.stored.nbytes() / size();
      const std::int64_t row_elements = field.stored.numel() / size();
      const auto* rows = static_cast<const std::uint8_t*>(field.stored.const_data_ptr());
      const bool is_copied = batch.at(field.name).scalar_type() == field.stored.scalar_type();
      void* out = batch.at(field.name).data_ptr();
      for (std::size_t place = 0; place < indices.size(); ++place) {
        const std::uint8_t* row = rows + indices[place] * row_bytes;
        if (is_copied) {
          std::memcpy(static_cast<std::byte*>(out) + place * row_bytes, row, row_bytes);
        } else {
          scale_pixels(row, row_elements, static_cast<float*>(out) + place * row_elements);
        }
      }
    }
  }

 private:
  std::vector<Field> fields_;
};

Field field_of(const std::string& name, const at::Tensor& stored, const job::Path& file) {
  const std::string origin = printable(file.string());
  if (stored.dim() == 0) {
    throw InputError(concat(origin, ": ", quote(name), " is a scalar; it needs a row per sample"));
  }
  return {name, stored.scalar_type(), stored.sizes().slice(1).vec(), origin, stored};
}

std::vector<Field> idx_fields(const std::vector<job::Path>& files) {
  Field images = field_of("input", read_idx(files[0]), files[0]);
  if (images.type == at::kByte) {
    images.type = at::kFloat;
    images.pixels = Pixels();
  }
  if (files.size() == 1) return {images};
  const Field labels = field_of("target", read_idx(files[1]), files[1]);
  if (images.shape.empty() && !labels.shape.empty()) {
    throw InputError(images.origin + ": holds labels; name the images first and the labels second");
  }
  return {images, labels};
}

std::vector<Field> tensor_fields(const std::vector<job::Path>& files) {
  std::vector<Field> fields;
  for (const auto& [name, stored] : checkpoint::read_tensors(files[0])) {
    fields.push_back(field_of(name, stored, files[0]));
  }
  if (fields.empty()) throw InputError(printable(files[0].string()) + ": holds no tensors");
  return fields;
}

struct Format {
  std::size_t files;
  const char* files_in_words;
  std::vector<Field> (*fields_in)(const std::vector<job::Path>&);
};

Sources open_arrays(const job::Job& job, const Format& format) {
  const auto open = [&](const std::string& key, const std::vector<job::Path>& files) {
    if (files.size() != format.files) {
      throw job.error_at(key, concat(job.data.kind, " data needs ", format.files_in_words,
                                     ", but this names ", files.size()));
    }
    return std::make_shared<ArraySource>(format.fields_in(files));
  };
  Sources sources{open("data.train", job.data.train)};
  if (!job.data.test.empty()) sources.test = open("data.test", job.data.test);
  return sources;
}

}  // namespace

Sources open_idx(const job::Job& job) {
  if (job.train.infer && job.data.train.size() == 1 && job.data.test.empty()) {
    return {std::make_shared<ArraySource>(idx_fields(job.data.train))};
  }
  return open_arrays(job, {2, "two files, images and labels", idx_fields});
}

Sources open_tensors(const job::Job& job) {
  return open_arrays(job, {1, "one safetensors file", tensor_fields});
}

}  // namespace troupe::data
