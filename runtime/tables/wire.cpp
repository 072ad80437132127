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

class Encoder {
 public:
  explicit Encoder(std::string& bytes) : bytes_(bytes) {}

  template <Scalar T>
  void put(const T& value) {
    append(&value, sizeof value);
  }

  template <Sequence T>
  void put(const T& items) {
    put(items.size());
    if constexpr (Scalar<typename T::value_type>) {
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
    bytes_.append(static_cast<const char*>(data), size);
  }

  std::string& bytes_;
};

class Decoder {
 public:
  explicit Decoder(std::string_view bytes) : left_(bytes) {}

  template <Scalar T>
  void get(T& value) {
    take(&value, sizeof value);
  }

  template <Sequence T>
  void get(T& items) {
    using Item = typename T::value_type;
    std::size_t size = 0;
    get(size);
    require(size <= left_.size() / (Scalar<Item> ? sizeof(Item) : sizeof size));
    items.resize(size);
    if constexpr (Scalar<Item>) {
      take(items.data(), size * sizeof(Item));
    } else {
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

  void take(void* data, std::size_t size) {
    require(size <= left_.size());
    if (size > 0) std::memcpy(data, left_.data(), size);
    left_.remove_prefix(size);
  }

  std::string_view left_;
};

}  // namespace

template <class Message>
void Wire::write(const Message& message) {
  std::uint64_t size = 0;
  sent_.resize(sizeof size);
  Encoder(sent_).put(message);
  size = sent_.size() - sizeof size;
  if (size > longest_message) {
    throw InputError(concat("a request to one server has ", size, " bytes, and may have ",
                            longest_message, "; use more servers or a smaller batch"));
  }
  std::memcpy(sent_.data(), &size, sizeof size);
  channel_.write(std::as_bytes(std::span(sent_)));
}

template <class Message>
Message Wire::read() {
  std::uint64_t size = 0;
  channel_.read(std::as_writable_bytes(std::span(&size, 1)));
  if (size > longest_message)
    throw PeerError(channel_.link().peer_address + " sent too long a message");
  if (received_.size() < size) received_.resize(size);  // never less, as growing fills it
  channel_.read(std::as_writable_bytes(std::span(received_).first(size)));
  Message message;
  Decoder({received_.data(), size}).get(message);
  return message;
}

void Wire::send(const Request& request) { write(request); }
void Wire::send(const Reply& reply) { write(reply); }
Request Wire::receive_request() { return read<Request>(); }
Reply Wire::receive_reply() { return read<Reply>(); }

}  // namespace troupe::tables
