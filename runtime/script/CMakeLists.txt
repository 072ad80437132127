# What stands behind the Python package.
troupe_library(script PRECOMPILED torch LINKS troupe_training)
