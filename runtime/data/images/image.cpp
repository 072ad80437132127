#include "runtime/data/images/image.hpp"

#include "messages/errors.hpp"
#include "messages/text.hpp"

namespace troupe::data::images {

void Image::allocate(Size new_size, int new_channels) {
  size = new_size;
  channels = new_channels;
  if (size.height > most_pixels / size.width) {
    throw InputError(concat("has ", size.width, " x ", size.height,
                            " pixels, which is more than the limit of ", most_pixels));
  }
  // Left untouched, so that a small file that claims to be large takes no memory.
  pixels = std::make_unique_for_overwrite<std::uint8_t[]>(count() * channels);
}

Image read_image(const os::Path& path) {
  const os::MappedFile file(path);
  try {
    return decode({reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()});
  } catch (const InputError& error) {
    throw InputError(concat(printable(path.string()), ": ", error.what()));
  }
}

Image decode(std::string_view bytes) {
  if (bytes.size() > largest_file_bytes) {
    throw InputError(concat("is larger than the limit of ", largest_file_bytes, " bytes"));
  }
  if (bytes.starts_with(jpeg_start)) return decode_jpeg(bytes);
  if (bytes.starts_with(png_start)) return decode_png(bytes);
  throw InputError(bytes.empty() ? "is empty" : "holds neither a JPEG nor a PNG image");
}

Orientation orientation_in(std::string_view exif) {
  constexpr std::uint64_t orientation_tag = 0x112;
  constexpr std::uint64_t entry_bytes = 12;
  const bool is_big_endian = exif.starts_with("MM");
  const auto number = [&](std::uint64_t offset, std::uint64_t bytes) {
    std::uint64_t value = 0;
    for (std::uint64_t byte = 0; byte < bytes && offset + bytes <= exif.size(); ++byte) {
      const char next = exif[offset + (is_big_endian ? byte : bytes - 1 - byte)];
      value = value << 8 | static_cast<std::uint8_t>(next);
    }
    return value;
  };
  const std::uint64_t directory = number(4, 4);
  for (std::uint64_t index = 0; index < number(directory, 2); ++index) {
    const std::uint64_t entry = directory + 2 + index * entry_bytes;
    if (number(entry, 2) != orientation_tag) continue;
    const std::uint64_t code = number(entry + 8, 2);
    return {.transposes = code >= 5 && code <= 8,
            .reverses_rows = code == 3 || code == 4 || code == 7 || code == 8,
            .reverses_columns = code == 2 || code == 3 || code == 6 || code == 7};
  }
  return {};
}

// ITU-R BT.601's weights, in 65,536ths.
void make_grey(Image& image) {
  if (image.channels == 1) return;
  const std::uint8_t* color = image.pixels.get();
  for (std::int64_t pixel = 0; pixel < image.count(); ++pixel, color += 3) {
    image.pixels[pixel] = (19'595 * color[0] + 38'470 * color[1] + 7'471 * color[2] + 32'768) >> 16;
  }
  image.channels = 1;
}

}  // namespace troupe::data::images
