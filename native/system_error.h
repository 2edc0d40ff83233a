// One error type for the several ways in which rdma-core reports failure.
#pragma once

#include <napi.h>

#include <cerrno>

namespace rdma {

struct SystemError {
  const char* syscall;
  int code;

  // TypeScript turns these two properties into an error that a user can act on.
  Napi::Error ToJs(Napi::Env env) const {
    Napi::Error error = Napi::Error::New(env, syscall);
    error.Set("syscall", syscall);
    error.Set("errno", Napi::Number::New(env, code));
    return error;
  }
};

// Calls return a positive errno, -1 with errno set or, on siw, a negative errno.
inline int ErrnoOf(int result) { return result == -1 ? errno : result < 0 ? -result : result; }

inline void Check(const char* syscall, int result) {
  if (result != 0) throw SystemError{syscall, ErrnoOf(result)};
}

// For calls that return NULL. errno is cleared first because siw can fail without setting it.
template <typename Call>
auto Create(const char* syscall, Call call) {
  errno = 0;
  auto* created = call();
  if (created == nullptr) throw SystemError{syscall, errno};
  return created;
}

}  // namespace rdma
