#include <csetjmp>
#include <new>

#include <png.h>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/data/images/image.hpp"

namespace troupe::data::images {
namespace {

/// libpng leaves a failed call by `longjmp`, so whatever needs destroying is a member. Its simpler
/// interface will not do: that one corrects gamma, which the readers of Python do not.
class PngDecoder {
 public:
  explicit PngDecoder(std::string_view bytes)
      : unread_(bytes),
        state_(::png_create_read_struct(PNG_LIBPNG_VER_STRING, this, give_up, ignore_warning)),
        header_(::png_create_info_struct(state_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { ::png_destroy_read_struct(&state_, &header_, nullptr); }

  Image decode() {
    if (!header_) throw std::bad_alloc();
    if (setjmp(png_jmpbuf(state_)) != 0) throw InputError("is a broken PNG image: " + cause_);
    ::png_set_read_fn(state_, this, read_bytes);
    // Text and colour profiles are packed too, and may be large.
    ::png_set_keep_unknown_chunks(state_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    ::png_read_info(state_, header_);
    const bool has_color = (::png_get_color_type(state_, header_) & PNG_COLOR_MASK_COLOR) != 0;
    image_.allocate(
        {::png_get_image_height(state_, header_), ::png_get_image_width(state_, header_)},
        has_color ? 3 : 1);
    read_pixels();
    return std::move(image_);
  }

 private:
  void read_pixels() {
    ::png_set_expand(state_);
    ::png_set_strip_16(state_);
    ::png_set_strip_alpha(state_);
    const int passes = ::png_set_interlace_handling(state_);
    ::png_read_update_info(state_, header_);
    for (int pass = 0; pass < passes; ++pass) {
      for (std::int64_t row = 0; row < image_.size.height; ++row) {
        ::png_read_row(state_, image_.row(row), nullptr);
      }
    }
    ::png_read_end(state_, nullptr);  // checks the last checksum
  }

  static void read_bytes(png_structp state, png_bytep room, std::size_t size) {
    std::string_view& unread = static_cast<PngDecoder*>(::png_get_io_ptr(state))->unread_;
    if (size > unread.size()) ::png_error(state, "the file is cut short");
    unread.remove_prefix(unread.copy(reinterpret_cast<char*>(room), size));
  }

  [[noreturn]] static void give_up(png_structp state, png_const_charp cause) {
    static_cast<PngDecoder*>(::png_get_error_ptr(state))->cause_ = printable(cause);
    ::png_longjmp(state, 1);
  }

  static void ignore_warning(png_structp /*state*/, png_const_charp /*text*/) {}

  std::string_view unread_;
  std::string cause_;
  png_structp state_;
  png_infop header_;
  Image image_;
};

}  // namespace

Image decode_png(std::string_view bytes) { return PngDecoder(bytes).decode(); }

}  // namespace troupe::data::images
