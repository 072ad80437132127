troupe_library(engine PRECOMPILED torch LINKS troupe_models troupe_device)
