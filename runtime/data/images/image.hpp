#pragma once

// JPEG and PNG files as pixels.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/os/files.hpp"

namespace troupe::data::images {

inline constexpr std::size_t largest_file_bytes = 1 << 30;
inline constexpr std::int64_t most_pixels = 250'000'000;
inline constexpr int most_jpeg_scans = 500;

inline constexpr std::string_view jpeg_start = "\xff\xd8";
inline constexpr std::string_view png_start = "\x89PNG";

struct Size {
  std::int64_t height = 0;
  std::int64_t width = 0;

  bool operator==(const Size&) const = default;
};

/// How to stand a photo upright: transpose it, and then reverse its rows or its columns.
struct Orientation {
  bool transposes = false;
  bool reverses_rows = false;
  bool reverses_columns = false;

  /// Of the stored image given the upright one's, or the other way round.
  Size turned(Size size) const { return transposes ? Size{size.width, size.height} : size; }
};

/// As it is stored, row by row, with a pixel's channels together.
struct Image {
  /// Takes memory for the pixels. Throws `InputError` past the limit.
  void allocate(Size new_size, int new_channels) {
    size = new_size;
    channels = new_channels;
    if (size.height > most_pixels / size.width) {
      throw InputError(concat("has ", size.width, " x ", size.height,
                              " pixels, which is more than the limit of ", most_pixels));
    }
    // Left untouched, so that a small file that claims to be large takes no memory.
    pixels = std::make_unique_for_overwrite<std::uint8_t[]>(count() * channels);
  }

  std::int64_t count() const { return size.height * size.width; }
  std::uint8_t* row(std::int64_t index) const { return &pixels[index * size.width * channels]; }

  Size size;
  int channels = 0;  ///< 1 for grey, or 3 for red, green and blue
  Orientation orientation;
  std::unique_ptr<std::uint8_t[]> pixels;
};

// These throw an `InputError` that has only the cause.
Image decode_jpeg(std::string_view bytes);
Image decode_png(std::string_view bytes);

inline Image decode(std::string_view bytes) {
  if (bytes.size() > largest_file_bytes) {
    throw InputError(concat("is larger than the limit of ", largest_file_bytes, " bytes"));
  }
  if (bytes.starts_with(jpeg_start)) return decode_jpeg(bytes);
  if (bytes.starts_with(png_start)) return decode_png(bytes);
  throw InputError(bytes.empty() ? "is empty" : "holds neither a JPEG nor a PNG image");
}

/// By its contents, whatever its name ends in. Throws `InputError`, which names the file.
inline Image read_image(const os::Path& path) {
  const os::MappedFile file(path);
  try {
    return decode({reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()});
  } catch (const InputError& error) {
    throw InputError(concat(printable(path.string()), ": ", error.what()));
  }
}

/// What an Exif block says. One that is damaged says nothing.
inline Orientation orientation_in(std::string_view exif) {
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
inline void make_grey(Image& image) {
  if (image.channels == 1) return;
  const std::uint8_t* color = image.pixels.get();
  for (std::int64_t pixel = 0; pixel < image.count(); ++pixel, color += 3) {
    image.pixels[pixel] = (19'595 * color[0] + 38'470 * color[1] + 7'471 * color[2] + 32'768) >> 16;
  }
  image.channels = 1;
}

}  // namespace troupe::data::images
