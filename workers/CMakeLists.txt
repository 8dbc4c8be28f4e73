find_package(CURL REQUIRED)
warmline_library(workers warmline_transcript CURL::libcurl spdlog::spdlog OpenSSL::Crypto PkgConfig::xxhash PkgConfig::re2)
