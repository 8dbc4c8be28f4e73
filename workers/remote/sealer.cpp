#include "workers/remote/sealer.hpp"

#include <bit>
#include <memory>
#include <stdexcept>

#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

namespace warmline::workers::remote {
namespace {

constexpr std::size_t salt_bytes = 16;
constexpr std::size_t tag_bytes = Sealer::overhead - salt_bytes;

using Digest256 = std::array<unsigned char, 32>;
using Cipher = std::unique_ptr<EVP_CIPHER_CTX, decltype(&EVP_CIPHER_CTX_free)>;

// NOLINTBEGIN(*-reinterpret-cast): OpenSSL's bytes are unsigned
const unsigned char* raw(std::string_view text) { return reinterpret_cast<const unsigned char*>(text.data()); }
unsigned char* raw(char* text) { return reinterpret_cast<unsigned char*>(text); }
// NOLINTEND(*-reinterpret-cast)

void require_success(bool has_worked) {
  if (!has_worked) throw std::runtime_error("OpenSSL cannot encrypt");
}

Digest256 hmac(std::span<const unsigned char> key, std::string_view text) {
  Digest256 out{};
  require_success(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), raw(text), text.size(), out.data(),
                       nullptr) != nullptr);
  return out;
}

Digest256 derived(std::string_view purpose, std::string_view secret) {
  return hmac({raw(purpose), purpose.size()}, secret);
}

// No key is used twice, so the nonce can be zero.
Cipher run_cipher(const Digest256& key, bool encrypts, std::string_view in, char* out) {
  constexpr std::array<unsigned char, 12> nonce{};
  Cipher cipher(EVP_CIPHER_CTX_new(), EVP_CIPHER_CTX_free);
  int written = 0;
  require_success(
      cipher && in.size() <= INT32_MAX &&
      EVP_CipherInit_ex(cipher.get(), EVP_aes_256_gcm(), nullptr, key.data(), nonce.data(), encrypts ? 1 : 0) == 1 &&
      (in.empty() || EVP_CipherUpdate(cipher.get(), raw(out), &written, raw(in), static_cast<int>(in.size())) == 1));
  return cipher;
}

bool finish_cipher(const Cipher& cipher) {
  std::array<unsigned char, EVP_MAX_BLOCK_LENGTH> rest{};
  int written = 0;
  return EVP_CipherFinal_ex(cipher.get(), rest.data(), &written) == 1;
}

}  // namespace

Sealer::Sealer(std::string_view secret)
    : for_contents_(derived("warmline remote contents 1", secret)),
      for_names_(derived("warmline remote names 1", secret)) {}

void Sealer::seal(std::string_view context, std::string_view plain, std::string& sealed) const {
  const std::size_t start = sealed.size();
  sealed.resize(start + overhead + plain.size());
  require_success(RAND_bytes(raw(&sealed[start]), salt_bytes) == 1);
  const Digest256 key = hmac(for_contents_, sealed.substr(start, salt_bytes).append(context));
  const Cipher cipher = run_cipher(key, true, plain, &sealed[start + salt_bytes]);
  require_success(finish_cipher(cipher) && EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_AEAD_GET_TAG, tag_bytes,
                                                               &sealed[sealed.size() - tag_bytes]) == 1);
}

bool Sealer::open(std::string_view context, std::string_view sealed, std::span<char> plain) const {
  if (sealed.size() != plain.size() + overhead) return false;
  const Digest256 key = hmac(for_contents_, std::string(sealed.substr(0, salt_bytes)).append(context));
  const Cipher cipher = run_cipher(key, false, sealed.substr(salt_bytes, plain.size()), plain.data());
  std::string tag(sealed.substr(salt_bytes + plain.size()));
  return EVP_CIPHER_CTX_ctrl(cipher.get(), EVP_CTRL_AEAD_SET_TAG, tag_bytes, tag.data()) == 1 && finish_cipher(cipher);
}

std::optional<std::string> Sealer::open(std::string_view context, std::string_view sealed) const {
  std::string plain(sealed.size() - std::min(sealed.size(), overhead), '\0');
  return open(context, sealed, plain) ? std::optional(std::move(plain)) : std::nullopt;
}

Key Sealer::name(std::string_view text) const { return std::bit_cast<std::array<Key, 2>>(hmac(for_names_, text))[0]; }

}  // namespace warmline::workers::remote
