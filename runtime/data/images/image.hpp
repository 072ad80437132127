#pragma once

// JPEG and PNG files as pixels.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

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
  void allocate(Size new_size, int new_channels);

  std::int64_t count() const { return size.height * size.width; }
  std::uint8_t* row(std::int64_t index) const { return &pixels[index * size.width * channels]; }

  Size size;
  int channels = 0;  ///< 1 for grey, or 3 for red, green and blue
  Orientation orientation;
  std::unique_ptr<std::uint8_t[]> pixels;
};

/// By its contents, whatever its name ends in. Throws `InputError`, which names the file.
Image read_image(const os::Path& path);

// These throw an `InputError` that has only the cause.
Image decode(std::string_view bytes);
Image decode_jpeg(std::string_view bytes);
Image decode_png(std::string_view bytes);

/// What an Exif block says. One that is damaged says nothing.
Orientation orientation_in(std::string_view exif);

void make_grey(Image& image);

}  // namespace troupe::data::images
