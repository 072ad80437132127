troupe_library(watch PRECOMPILED torch LINKS troupe_models)
