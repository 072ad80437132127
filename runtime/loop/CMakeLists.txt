troupe_library(loop PRECOMPILED torch LINKS troupe_engine troupe_control troupe_library Boost::context)
