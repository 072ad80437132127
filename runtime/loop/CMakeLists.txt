troupe_library(loop PRECOMPILED torch LINKS troupe_training troupe_library Boost::context)
