find_package(CURL 7.87 REQUIRED)
warmline_library(workers warmline_config warmline_router warmline_telemetry CURL::libcurl OpenSSL::Crypto
  PkgConfig::xxhash PkgConfig::re2)
