troupe_library(worker LINKS troupe_job Boost::context)
troupe_library(watch SOURCES watch/*.cpp PRECOMPILED torch LINKS troupe_models)
