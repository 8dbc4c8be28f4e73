find_package(ZLIB REQUIRED)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)

warmline_library(proxy warmline_workers ZLIB::ZLIB PkgConfig::zstd)
target_compile_definitions(warmline_proxy PRIVATE ZLIB_CONST)
target_compile_definitions(warmline_proxy PUBLIC WARMLINE_VERSION="${PROJECT_VERSION}")

# The status page is built in. Each file becomes the variable of its name.
foreach(name IN ITEMS index.html status.css status.js plots.js text.js icon.svg)
  file(READ ${PROJECT_SOURCE_DIR}/dashboards/status/${name} ${name})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/dashboards/status/${name})
endforeach()
configure_file(admin/page.cpp.in page.cpp @ONLY)
target_sources(warmline_proxy PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page.cpp)
