find_package(CURL 7.87 REQUIRED)
warmline_library(workers warmline_transcript CURL::libcurl spdlog::spdlog OpenSSL::Crypto PkgConfig::xxhash
  PkgConfig::re2)
