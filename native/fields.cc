#include "fields.h"

#include <cstdint>
#include <cstring>

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "members are widened by copying bytes");

namespace rdma {

Napi::Object FieldsToJs(Napi::Env env, const void* source, Fields fields) {
  Napi::Object target = Napi::Object::New(env);
  for (const Field& field : fields) {
    uint64_t value = 0;
    std::memcpy(&value, static_cast<const char*>(source) + field.offset, field.size);
    target[field.name] = static_cast<double>(value);
  }
  return target;
}

int FieldsFromJs(const Napi::Object& source, void* target, Fields fields) {
  int mask = 0;
  for (const Field& field : fields) {
    Napi::Value property = source.Get(field.name);
    if (property.IsUndefined()) continue;
    int64_t value = property.As<Napi::Number>().Int64Value();
    std::memcpy(static_cast<char*>(target) + field.offset, &value, field.size);
    mask |= field.mask;
  }
  return mask;
}

void CopyFields(const void* source, void* target, Fields fields, int mask) {
  for (const Field& field : fields) {
    if ((field.mask & mask) == 0) continue;
    std::memcpy(static_cast<char*>(target) + field.offset,
                static_cast<const char*>(source) + field.offset, field.size);
  }
}

}  // namespace rdma
