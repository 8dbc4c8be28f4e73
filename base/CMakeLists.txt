find_package(simdjson REQUIRED)

warmline_library(base Boost::headers OpenSSL::Crypto simdjson::simdjson spdlog::spdlog)
