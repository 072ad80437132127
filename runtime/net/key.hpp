#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

struct evp_pkey_st;
struct ssl_ctx_st;

namespace troupe::net {

/// A cluster's one secret: an Ed25519 key. Each end of a connection proves that it has it.
class Key {
 public:
  static Key generate();
  /// The same for all who know `secret`.
  static Key derive(std::string_view secret);
  /// Throws `InputError`.
  static Key read(const std::filesystem::path& file);

  /// To a new file that only its owner can read. Throws `InputError` if there is one already.
  void write(const std::filesystem::path& file) const;

  /// Makes TLS show this key, and take no peer that does not.
  void demand_in(ssl_ctx_st* context) const;

 private:
  explicit Key(evp_pkey_st* key);

  std::shared_ptr<evp_pkey_st> key_;
};

}  // namespace troupe::net
