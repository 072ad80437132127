#include <array>
#include <csetjmp>
#include <cstdio>  // which jpeglib.h needs

#include <jpeglib.h>
// Its codes depend on the configuration that jpeglib.h brings.
#include <jerror.h>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/data/images/image.hpp"

namespace troupe::data::images {
namespace {

/// Print shops' JPEGs hold four inks, each inverted.
void convert_inks(Image& image) {
  const std::uint8_t* inks = image.pixels.get();
  for (std::int64_t pixel = 0; pixel < image.count(); ++pixel, inks += 4) {
    const int black = inks[3];
    for (int color = 0; color < 3; ++color) {
      image.pixels[3 * pixel + color] = (inks[color] * black + 127) / 255;
    }
  }
  image.channels = 3;
}

/// libjpeg leaves a failed call by `longjmp`, so whatever needs destroying is a member.
class JpegDecoder {
 public:
  JpegDecoder() {
    state_.err = ::jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = give_up;
    errors_.emit_message = judge_warning;
    progress_.progress_monitor = count_scans;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { ::jpeg_destroy_decompress(&state_); }

  Image decode(std::string_view bytes) {
    if (setjmp(escape_) != 0) throw InputError(cause());
    jpeg_create_decompress(&state_);
    state_.progress = &progress_;
    ::jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
    read_header();
    ::jpeg_start_decompress(&state_);
    while (state_.output_scanline < state_.output_height) {
      JSAMPROW row = image_.row(state_.output_scanline);
      ::jpeg_read_scanlines(&state_, &row, 1);
    }
    if (image_.channels == 4) convert_inks(image_);
    return std::move(image_);
  }

 private:
  void read_header() {
    constexpr std::string_view exif_mark("Exif\0\0", 6);
    ::jpeg_save_markers(&state_, JPEG_APP0 + 1, 0xffff);
    ::jpeg_read_header(&state_, TRUE);
    for (jpeg_saved_marker_ptr marker = state_.marker_list; marker; marker = marker->next) {
      const std::string_view block(reinterpret_cast<char*>(marker->data), marker->data_length);
      if (!block.starts_with(exif_mark)) continue;
      image_.orientation = orientation_in(block.substr(exif_mark.size()));
      break;
    }
    if (state_.out_color_space == JCS_UNKNOWN) {
      throw InputError("is a JPEG image whose colours are neither grey, RGB nor CMYK");
    }
    image_.allocate({state_.image_height, state_.image_width}, state_.num_components);
  }

  std::string cause() {
    if (state_.input_scan_number > most_jpeg_scans) {
      return concat("has more than the limit of ", most_jpeg_scans, " progressive scans");
    }
    std::array<char, JMSG_LENGTH_MAX> text{};
    errors_.format_message(reinterpret_cast<j_common_ptr>(&state_), text.data());
    return concat("is a broken JPEG image: ", text.data());
  }

  static JpegDecoder& owner_of(j_common_ptr state) {
    return *static_cast<JpegDecoder*>(state->client_data);
  }

  [[noreturn]] static void give_up(j_common_ptr state) { std::longjmp(owner_of(state).escape_, 1); }

  /// After these libjpeg would make up pixels. The others, such as stray bytes, are common in sets
  /// from the web, and do no harm.
  static void judge_warning(j_common_ptr state, int /*level*/) {
    for (const int code : {JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC}) {
      if (state->err->msg_code == code) give_up(state);
    }
  }

  /// Each scan takes a pass over the whole image, however few bytes it has.
  static void count_scans(j_common_ptr state) {
    if (owner_of(state).state_.input_scan_number > most_jpeg_scans) give_up(state);
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_{};
  Image image_;
};

}  // namespace

Image decode_jpeg(std::string_view bytes) { return JpegDecoder().decode(bytes); }

}  // namespace troupe::data::images
