find_library(ROCKSDB_LIBRARY rocksdb REQUIRED)
find_path(ROCKSDB_INCLUDE_DIR rocksdb/db.h REQUIRED)
find_library(HIREDIS_LIBRARY hiredis REQUIRED)
find_path(HIREDIS_INCLUDE_DIR hiredis/hiredis.h REQUIRED)

warmline_library(router Boost::headers warmline_transcript spdlog::spdlog ${ROCKSDB_LIBRARY} ${HIREDIS_LIBRARY})
target_include_directories(warmline_router SYSTEM PRIVATE ${ROCKSDB_INCLUDE_DIR} ${HIREDIS_INCLUDE_DIR})
