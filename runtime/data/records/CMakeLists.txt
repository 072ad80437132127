troupe_library(records LINKS troupe_text troupe_job ZLIB::ZLIB)
