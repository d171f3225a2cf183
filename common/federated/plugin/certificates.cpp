#include "common/federated/plugin/certificates.hpp"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <ctime>
#include <stdexcept>
#include <system_error>

namespace rallypoint::detail::rpc {
namespace {

constexpr std::size_t max_pem_bytes = 4U << 20U;

template <class T, auto Free>
using Owned = std::unique_ptr<T, std::integral_constant<decltype(Free), Free>>;
using Certificate = Owned<X509, X509_free>;

std::string name_of(const PemFile& file) { return file.setting + " \"" + file.path + '"'; }

[[noreturn]] void reject(const PemFile& file, const std::string& why) {
  ERR_clear_error();
  throw std::invalid_argument(name_of(file) + ' ' + why);
}

std::string read_pem(const PemFile& file) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> stream(std::fopen(file.path.c_str(), "re"), std::fclose);
  std::string text(max_pem_bytes + 1, '\0');
  if (stream) text.resize(std::fread(text.data(), 1, text.size(), stream.get()));
  if (!stream || std::ferror(stream.get()) != 0) {
    reject(file, "cannot be read: " + std::generic_category().message(errno) + "; check the path and its permissions");
  }
  if (text.size() > max_pem_bytes) reject(file, "is over 4 MiB; give a PEM file");
  text.shrink_to_fit();
  return text;
}

Owned<BIO, BIO_free> reader_of(const std::string& text) {
  return Owned<BIO, BIO_free>(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

std::vector<Certificate> parse_certificates(const PemFile& file, const std::string& text) {
  const auto reader = reader_of(text);
  std::vector<Certificate> certificates;
  while (X509* const next = PEM_read_bio_X509(reader.get(), nullptr, nullptr, nullptr)) certificates.emplace_back(next);
  if (certificates.empty()) reject(file, "holds no PEM certificate; give a file with a BEGIN CERTIFICATE block");
  ERR_clear_error();
  return certificates;
}

std::string date_of(const ASN1_TIME* time) {
  std::tm fields{};
  ASN1_TIME_to_tm(time, &fields);
  std::array<char, 32> text{};
  return {text.data(), std::strftime(text.data(), text.size(), "%F %R UTC", &fields)};
}

/// Empty if the certificate is valid now.
std::string date_problem(const Certificate& certificate) {
  const ASN1_TIME* const first = X509_get0_notBefore(certificate.get());
  const ASN1_TIME* const last = X509_get0_notAfter(certificate.get());
  if (X509_cmp_current_time(last) < 0) return "expired on " + date_of(last) + "; have a new one issued";
  if (X509_cmp_current_time(first) > 0) return "is not valid before " + date_of(first) + "; check this host's clock";
  return {};
}

void check_key(const TlsFiles& files, const std::string& text, const Certificate& certificate) {
  // Without this, OpenSSL would ask for the passphrase on the terminal.
  pem_password_cb* const no_passphrase = [](char*, int, int, void*) { return -1; };
  const Owned<EVP_PKEY, EVP_PKEY_free> key(
      PEM_read_bio_PrivateKey(reader_of(text).get(), nullptr, no_passphrase, nullptr));
  if (!key && text.find("ENCRYPTED") != std::string::npos) {
    reject(files.key, "is protected by a passphrase; remove it with `openssl pkey`");
  }
  if (!key) reject(files.key, "holds no PEM private key; give a file with a BEGIN PRIVATE KEY block");
  if (X509_check_private_key(certificate.get(), key.get()) != 1) {
    reject(files.key, "does not match " + name_of(files.certificate) + "; give the key that it was issued for");
  }
}

}  // namespace

Credentials load_credentials(const TlsFiles& files) {
  Credentials credentials{read_pem(files.certificate), read_pem(files.key), read_pem(files.trusted)};
  const std::vector<Certificate> chain = parse_certificates(files.certificate, credentials.certificate);
  if (const std::string problem = date_problem(chain.front()); !problem.empty()) reject(files.certificate, problem);
  check_key(files, credentials.key, chain.front());
  // A bundle may keep old authorities beside current ones.
  const std::vector<Certificate> roots = parse_certificates(files.trusted, credentials.trusted);
  if (std::ranges::none_of(roots, [](const Certificate& root) { return date_problem(root).empty(); })) {
    reject(files.trusted, date_problem(roots.front()));
  }
  return credentials;
}

}  // namespace rallypoint::detail::rpc
