#include "runtime/net/key.hpp"

#include <array>
#include <cerrno>
#include <cstring>
#include <string_view>

#include <fcntl.h>
#include <openssl/pem.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <openssl/x509.h>

#include "messages/errors.hpp"
#include "messages/text.hpp"
#include "runtime/os/files.hpp"

namespace troupe::net {
namespace {

/// PEM readers pass over what comes before the key.
constexpr std::string_view heading =
    "Troupe cluster key, format 1. Whoever has this file can run code on the cluster's hosts.\n";
constexpr std::size_t longest_file = 1 << 16;
/// Ours is a few hundred bytes. This bounds what a stranger can make us buffer.
constexpr long longest_certificate = 4096;

template <class T, void (*Free)(T*)>
struct Freer {
  void operator()(T* pointer) const { Free(pointer); }
};
using Bio = std::unique_ptr<BIO, Freer<BIO, BIO_free_all>>;
using Certificate = std::unique_ptr<X509, Freer<X509, X509_free>>;

/// TLS wants one. Only its key is ever looked at, so it has no name that matters and never expires.
Certificate certificate_of(EVP_PKEY* key) {
  Certificate certificate(X509_new());
  X509* own = certificate.get();
  X509_NAME* name = X509_get_subject_name(own);
  const auto* common_name = reinterpret_cast<const unsigned char*>("troupe");
  ensure(X509_NAME_add_entry_by_txt(name, "CN", MBSTRING_ASC, common_name, -1, -1, 0) == 1 &&
             X509_set_issuer_name(own, name) == 1 &&
             ASN1_TIME_set_string(X509_getm_notBefore(own), "20000101000000Z") == 1 &&
             ASN1_TIME_set_string(X509_getm_notAfter(own), "99991231235959Z") == 1 &&
             X509_set_pubkey(own, key) == 1 && X509_sign(own, key, nullptr) > 0,
         "a key can sign its own certificate");
  return certificate;
}

/// The handshake itself then proves that the peer has the private half.
int has_our_key(X509_STORE_CTX* peer, void* context) {
  const EVP_PKEY* theirs = X509_get0_pubkey(X509_STORE_CTX_get0_cert(peer));
  if (theirs && EVP_PKEY_eq(theirs, SSL_CTX_get0_privatekey(static_cast<SSL_CTX*>(context))) == 1) {
    return 1;
  }
  X509_STORE_CTX_set_error(peer, X509_V_ERR_CERT_REJECTED);
  return 0;
}

int no_password(char* /*buffer*/, int /*size*/, int /*writing*/, void* /*data*/) { return -1; }

}  // namespace

Key::Key(evp_pkey_st* key) : key_(key, EVP_PKEY_free) {}

Key Key::generate() {
  Key key(EVP_PKEY_Q_keygen(nullptr, nullptr, "ED25519"));
  if (!key.key_) throw std::runtime_error("OpenSSL cannot make an Ed25519 key");
  return key;
}

Key Key::derive(std::string_view secret) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> seed{};
  SHA256(reinterpret_cast<const unsigned char*>(secret.data()), secret.size(), seed.data());
  Key key(EVP_PKEY_new_raw_private_key(EVP_PKEY_ED25519, nullptr, seed.data(), seed.size()));
  ensure(key.key_ != nullptr, "any 32 bytes are an Ed25519 key");
  return key;
}

Key Key::read(const std::filesystem::path& file) {
  const std::string text = os::read_input(file, longest_file);
  const Bio input(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
  Key key(PEM_read_bio_PrivateKey(input.get(), nullptr, no_password, nullptr));
  if (key.key_ && EVP_PKEY_get_base_id(key.key_.get()) == EVP_PKEY_ED25519) return key;
  throw InputError(printable(file.string()) +
                   ": is not a cluster's key; cluster-ctl keygen makes one");
}

void Key::write(const std::filesystem::path& file) const {
  const Bio output(BIO_new(BIO_s_mem()));
  PEM_write_bio_PrivateKey(output.get(), key_.get(), nullptr, nullptr, 0, nullptr, nullptr);
  char* data = nullptr;
  const auto size = static_cast<std::size_t>(BIO_get_mem_data(output.get(), &data));

  if (const os::Descriptor made(
          ::open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
      made.number() < 0) {
    throw InputError(concat(printable(file.string()), ": ",
                            errno == EEXIST ? "exists already, and is left as it is"
                                            : concat("cannot be written: ", std::strerror(errno))));
  }
  os::OutputFile written(file, os::OutputFile::Mode::append);
  written.write(std::string(heading).append(data, size));
  written.sync();
}

void Key::demand_in(ssl_ctx_st* context) const {
  ensure(SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) == 1 &&
             SSL_CTX_use_certificate(context, certificate_of(key_.get()).get()) == 1 &&
             SSL_CTX_use_PrivateKey(context, key_.get()) == 1,
         "TLS takes the key");
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_cert_verify_callback(context, has_our_key, context);
  SSL_CTX_set_max_cert_list(context, longest_certificate);
  // Every connection shows the key anew.
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(context, 0);
}

}  // namespace troupe::net
