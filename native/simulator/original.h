#pragma once

#include <dlfcn.h>

// The C library's own version of a function that the simulator replaces.
#define ORIGINAL(function)                                                    \
  ([] {                                                                       \
    static const auto found =                                                 \
        reinterpret_cast<decltype(&::function)>(dlsym(RTLD_NEXT, #function)); \
    return found;                                                             \
  }())
