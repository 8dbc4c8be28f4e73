find_package(ZLIB REQUIRED)
pkg_check_modules(zstd REQUIRED IMPORTED_TARGET libzstd)

warmline_library(proxy warmline_workers ZLIB::ZLIB PkgConfig::zstd)
target_compile_definitions(warmline_proxy PRIVATE ZLIB_CONST)
target_compile_definitions(warmline_proxy PUBLIC WARMLINE_VERSION="${PROJECT_VERSION}")

# The status page is built in. Each file becomes an entry of `page_files`.
set(page_files "")
foreach(name IN ITEMS index.html status.css icon.svg advice.js api.js chat.js dom.js figures.js fleet.js log.js plots.js
                      reply.js status.js storage.js text.js turns.js)
  file(READ ${PROJECT_SOURCE_DIR}/dashboards/status/${name} text)
  string(APPEND page_files "    PageFile{\"/${name}\", R\"file(${text})file\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/dashboards/status/${name})
endforeach()
configure_file(admin/page.cpp.in page.cpp @ONLY)
target_sources(warmline_proxy PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/page.cpp)
