troupe_library(training SOURCES *.cpp */*.cpp PRECOMPILED torch
  LINKS troupe_worker troupe_watch troupe_device troupe_cluster troupe_tables)
