#include "runtime/tables/wire.hpp"

#include <cstring>

#include "messages/fields.hpp"
#include "messages/text.hpp"

namespace troupe::tables {
namespace {

template <class T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

template <class T>
concept Sequence = requires(T value) {
  value.resize(0);
  value.data();
};

/// What an array at that offset is put behind, so that it can be read where it lies.
template <class Item>
std::size_t padding_at(std::size_t offset) {
  return -offset % alignof(Item);
}

class Encoder {
 public:
  /// With no place, it only counts.
  explicit Encoder(std::byte* place = nullptr) : place_(place) {}

  std::size_t size() const { return size_; }

  template <Scalar T>
  void put(const T& value) {
    append(&value, sizeof value);
  }

  template <Sequence T>
  void put(const T& items) {
    put(items.size());
    if constexpr (Scalar<typename T::value_type>) {
      size_ += padding_at<typename T::value_type>(size_);
      append(items.data(), items.size() * sizeof(items[0]));
    } else {
      for (const auto& item : items) put(item);
    }
  }

  template <PlainStruct T>
  void put(const T& value) {
    std::apply([&](const auto&... field) { (put(field), ...); }, fields_of(value));
  }

  template <class T>
  void put(const std::optional<T>& value) {
    put(value.has_value());
    if (value) put(*value);
  }

  template <class... Kinds>
  void put(const std::variant<Kinds...>& value) {
    put(value.index());
    std::visit([this](const auto& one) { put(one); }, value);
  }

 private:
  void append(const void* data, std::size_t size) {
    if (place_ && size > 0) std::memcpy(place_ + size_, data, size);
    size_ += size;
  }

  std::byte* place_;
  std::size_t size_ = 0;
};

class Decoder {
 public:
  explicit Decoder(std::span<const std::byte> bytes) : size_(bytes.size()), left_(bytes) {}

  template <Scalar T>
  void get(T& value) {
    std::memcpy(&value, take(sizeof value), sizeof value);
  }

  template <Sequence T>
  void get(T& items) {
    using Item = typename T::value_type;
    std::size_t size = 0;
    get(size);
    require(size <= left_.size() / (Scalar<Item> ? sizeof(Item) : sizeof size));
    if constexpr (Scalar<Item>) {
      take(padding_at<Item>(size_ - left_.size()));
      const auto* first = static_cast<const Item*>(take(size * sizeof(Item)));
      items.assign(first, first + size);
    } else {
      items.resize(size);
      for (Item& item : items) get(item);
    }
  }

  template <PlainStruct T>
  void get(T& value) {
    std::apply([&](auto&... field) { (get(field), ...); }, fields_of(value));
  }

  template <class T>
  void get(std::optional<T>& value) {
    std::uint8_t is_there = 0;
    get(is_there);
    if (is_there != 0) get(value.emplace());
  }

  template <class... Kinds>
  void get(std::variant<Kinds...>& value) {
    std::size_t wanted = 0;
    get(wanted);
    require(wanted < sizeof...(Kinds));
    std::size_t index = 0;
    ((index++ == wanted ? get(value.template emplace<Kinds>()) : void()), ...);
    require(left_.empty());
  }

 private:
  static void require(bool is_sound) {
    if (!is_sound) throw PeerError("a message about tables is malformed");
  }

  const void* take(std::size_t size) {
    require(size <= left_.size());
    return std::exchange(left_, left_.subspan(size)).data();
  }

  std::size_t size_;
  std::span<const std::byte> left_;
};

}  // namespace

template <class Message>
void Wire::write(const Message& message) {
  Encoder counter;
  counter.put(message);
  const std::size_t size = counter.size();
  if (size > longest_message) {
    throw InputError(concat("a request to one server has ", size, " bytes, and may have ",
                            longest_message, "; use more servers or a smaller batch"));
  }
  channel_.send_in_place(size,
                         [&](std::span<std::byte> room) { Encoder(room.data()).put(message); });
}

template <class Message>
Message Wire::read() {
  Message message;
  channel_.receive_in_place(longest_message,
                            [&](std::span<const std::byte> bytes) { Decoder(bytes).get(message); });
  return message;
}

void Wire::send(const Request& request) { write(request); }
void Wire::send(const Reply& reply) { write(reply); }
Request Wire::receive_request() { return read<Request>(); }
Reply Wire::receive_reply() { return read<Reply>(); }

}  // namespace troupe::tables
